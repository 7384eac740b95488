// Names that frameworks and authors use for the same thing.
#pragma once

#include <string_view>
#include <unordered_map>

namespace numprobe {

class Synonyms {
 public:
  // Entries are separated by spaces, and read "common=other,other". The text must outlive this.
  explicit Synonyms(std::string_view entries);

  // The common name; `name` itself if it has none.
  std::string_view operator()(std::string_view name) const {
    const auto found = common_.find(name);
    return found == common_.end() ? name : found->second;
  }

 private:
  std::unordered_map<std::string_view, std::string_view> common_;
};

// For arguments, parameters and buffers, such as "weight" for "gamma".
std::string_view common_argument(std::string_view name);

// Such as "Linear" for "Dense".
std::string_view common_class(std::string_view name);

}  // namespace numprobe
