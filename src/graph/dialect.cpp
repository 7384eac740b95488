#include "graph/dialect.h"

#include "base/json_option.h"

namespace numprobe {

void Operators::add_rules(const Trace& trace) {
  for (const auto& [key, json] : trace.facts()) {
    if (key.starts_with(kRuleFact)) add_rule(key.substr(kRuleFact.size()), json);
  }
}

void Operators::add_rule(std::string_view name, std::string_view json) {
  const rapidjson::Document document = parse_json(json);
  Operator described = translate(name);
  for (const auto& [key, option] : Option("operator_rule", document).members()) {
    if (key == "like") {
      described = translate(option.text());
      if (!find_rule(described.name))
        option.refuse(fmt::format(
            "an operator that numprobe knows, such as 'rms_norm', 'matmul' or 'silu', not '{}'",
            option.text()));
      described.convention = name;
    } else if (key == "scratch") {
      for (const Option& item : option.items()) {
        if (item.count() > 31) option.refuse("positions of outputs, from 0 to 31");
        described.scratch |= 1U << item.count();
      }
    } else if (key == "random") {
      described.traits |= option.flag() ? uint32_t{kDraws} : 0;
    } else if (key == "arguments") {
      for (const auto& [own, common] : option.members())
        arguments_[{std::string(name), std::string(own)}] = common.text();
    }
  }
  known_.insert_or_assign(std::string(name), std::move(described));
}

const Operator& Operators::named(std::string_view name) const {
  const std::scoped_lock lock(mutex_);
  const auto found = known_.find(name);
  return (found != known_.end() ? found : known_.emplace(name, translate(name)).first)->second;
}

std::string_view Operators::argument_of(std::string_view name, std::string_view argument) const {
  if (arguments_.empty()) return argument;
  const auto found = arguments_.find({std::string(name), std::string(argument)});
  return found == arguments_.end() ? argument : found->second;
}

Operator Operators::translate(std::string_view name) const {
  for (const Dialect& dialect : dialects_) {
    if (std::optional<Operator> known = dialect.translate(name)) return std::move(*known);
  }
  return {name, ""};
}

}  // namespace numprobe
