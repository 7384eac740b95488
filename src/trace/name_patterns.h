#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "trace/call.h"

namespace numprobe {

bool matches_pattern(const std::string& pattern, std::string_view text);
// With or without the name's namespace.
bool matches_name(const std::string& pattern, std::string_view name);

// Shell patterns for calls. One matches a call if it matches the call's module path or that of a
// module around it, the call's name with or without its namespace, or a parameter's full name.
class NamePatterns {
 public:
  explicit NamePatterns(const std::vector<std::string>& patterns);

  [[nodiscard]] bool empty() const { return patterns_.empty(); }
  // `alias` is a second name of the call: for backward work, that of the forward operator.
  bool matches(const Call& call, std::string_view alias = {});
  [[nodiscard]] std::vector<std::string> unused() const;

 private:
  struct Pattern {
    std::string text;
    bool used = false;
  };

  bool matches(std::string_view module, std::string_view name);

  std::vector<Pattern> patterns_;
  std::unordered_map<std::string, bool> answers_;
  std::string key_;
};

}  // namespace numprobe
