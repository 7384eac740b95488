#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include <nanobind/nanobind.h>

#include "trace/call.h"

namespace numprobe {

// What an operator does with an argument.
enum class Access : uint8_t {
  kRead,
  kUpdate,     // Reads it and writes it.
  kOverwrite,  // Writes it without reading it.
  kIgnore,     // Takes only its shape or dtype, or it is no data at all.
};

// An operator's signature, made once by the adapter.
struct OperatorSpec {
  struct Parameter {
    std::string_view name;
    nanobind::object keyword;
    Access access;
    std::optional<Scalar> fallback;  // Recorded if the caller leaves the argument out.
  };

  std::string_view name;
  CallKind kind;
  uint16_t flags;
  bool awaits;
  // Whether all that it returns is among the arguments that it writes.
  bool returns_arguments;
  size_t most_results;
  std::vector<Parameter> parameters;
  uint32_t scratch = 0;  // As in OperatorRule.
};

}  // namespace numprobe
