// Python's pickle format as plain data. Nothing that a pickle names is looked up or called.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <vector>

namespace numprobe {

struct Pickled {
  enum class Kind : uint8_t {
    kOther,
    kInteger,
    kText,
    kName,        // `text` is "module.name".
    kSequence,    // A tuple, a list, a set or a dict.
    kCall,        // `items` are the callee and the tuple of its arguments.
    kPersistent,  // `items` is the id of something stored outside.
  };

  Kind kind = Kind::kOther;
  int64_t integer = 0;
  std::string text;
  std::vector<const Pickled*> items;    // They may form a cycle.
  std::vector<const Pickled*> entries;  // Of a mapping: keys and values in turn.
  const Pickled* state = nullptr;       // Of an object: its attributes.
};

// Takes one pickle from the front of `bytes`, and returns its top object, which lives in `objects`.
// Throws Error.
const Pickled& read_pickle(std::span<const std::byte>& bytes, std::deque<Pickled>& objects,
                           size_t most_bytes);

}  // namespace numprobe
