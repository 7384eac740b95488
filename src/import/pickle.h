// Python's pickle format as plain data. Nothing that a pickle names is looked up or called.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <vector>

namespace numprobe {

inline constexpr size_t kMaxPickleBytes = size_t{1} << 20;

struct Pickled {
  enum class Kind : uint8_t {
    kOther,
    kInteger,
    kText,
    kName,        // `text` is "module.name".
    kSequence,    // A tuple, a list, or a dict's keys and values in turn.
    kCall,        // `items` are the callee and the tuple of its arguments.
    kPersistent,  // `items` is the id of something stored outside.
  };

  Kind kind = Kind::kOther;
  int64_t integer = 0;
  std::string text;
  std::vector<const Pickled*> items;  // They may form a cycle.
};

// Returns the top object, which lives in `objects`. Throws Error.
const Pickled& read_pickle(std::span<const std::byte> bytes, std::deque<Pickled>& objects);

}  // namespace numprobe
