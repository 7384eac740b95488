#pragma once

#include <fmt/format.h>

#include <set>
#include <string>
#include <vector>

namespace numprobe {

// What an import could not read. A file counts once, however often its step is loaded.
class Unread {
 public:
  void add(const std::string& cause) { causes_.insert(cause); }

  [[nodiscard]] std::vector<std::string> caveats(std::string_view effect = "not compared") const {
    if (causes_.empty()) return {};
    return {fmt::format("Not read, and so {}: {} (first: {}).", effect, causes_.size(),
                        *causes_.begin())};
  }

 private:
  std::set<std::string> causes_;
};

}  // namespace numprobe
