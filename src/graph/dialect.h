// Turns the names of one source's calls into operators that every analysis understands.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "graph/operator_rule.h"
#include "trace/trace.h"

namespace numprobe {

class Graph;

struct Dialect {
  // Nothing if the name is not this dialect's.
  std::optional<Operator> (*translate)(std::string_view name);
  // Restates its calls' arguments in the common form, so that they pair with another dialect's.
  void (*restate_arguments)(Graph& graph) = nullptr;
  // A sentence on an argument of one of its calls that users write in another form; else empty.
  std::string (*remark_on)(const Call& call, const Slot& argument) = nullptr;
};

// Before an operator's name, the key of a fact that holds what the user has said of it.
inline constexpr std::string_view kRuleFact = "operator rule ";

// The operators of some runs: what the user has described, and else what the first dialect that
// knows a name makes of it. For any thread.
class Operators {
 public:
  explicit Operators(std::vector<Dialect> dialects) : dialects_(std::move(dialects)) {}

  // Takes in the rules that a trace holds. These throw Error for a rule that is not valid.
  void add_rules(const Trace& trace);
  void add_rule(std::string_view name, std::string_view json);

  // The reference stays valid.
  const Operator& named(std::string_view name) const;
  // The common name for an argument of a described operator; else `argument` itself.
  [[nodiscard]] std::string_view argument_of(std::string_view name,
                                             std::string_view argument) const;
  [[nodiscard]] const std::vector<Dialect>& dialects() const { return dialects_; }

 private:
  [[nodiscard]] Operator translate(std::string_view name) const;

  std::vector<Dialect> dialects_;
  std::map<std::pair<std::string, std::string>, std::string> arguments_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, Operator, std::less<>> known_;
};

}  // namespace numprobe
