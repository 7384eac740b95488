#pragma once

#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "trace/call.h"
#include "trace/format.h"

namespace numprobe {

// What all steps of a trace share. The text lies in the records.
struct Definitions {
  using Facts = std::map<std::string_view, std::string_view>;

  // Returns false for a record of another type. Throws Error for one that is not sound.
  bool add(std::span<const std::byte> record);

  Facts facts;
  std::vector<std::string_view> texts{""};
  std::vector<Frame> frames{1};
  std::vector<std::span<const std::byte>> records;  // Those of the texts and frames.
};

}  // namespace numprobe
