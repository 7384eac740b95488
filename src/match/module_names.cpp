#include "match/module_names.h"

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include "base/error.h"
#include "trace/call.h"
#include "trace/following.h"

namespace numprobe {
namespace {

constexpr uintmax_t kMaxMappingBytes = uintmax_t{16} << 20;

// Replaces the longest known prefix of whole names.
std::optional<std::string> translate(const ModuleNames::Paths& paths, std::string_view path) {
  for (const std::string_view prefix : paths_around(path)) {
    if (const auto found = paths.find(prefix); found != paths.end()) {
      std::string_view rest = path.substr(prefix.size());
      if (rest.starts_with('.')) rest.remove_prefix(1);
      const bool needs_dot = !found->second.empty() && !rest.empty();
      return fmt::format("{}{}{}", found->second, needs_dot ? "." : "", rest);
    }
  }
  return std::nullopt;
}

}  // namespace

ModuleNames ModuleNames::read(const std::filesystem::path& file) {
  const auto refuse = [&](std::string_view problem) {
    return Error(fmt::format("{}: {}", file.string(), problem));
  };
  if (!std::filesystem::is_regular_file(file)) throw refuse("there is no such file.");
  if (std::filesystem::file_size(file) > kMaxMappingBytes)
    throw refuse("it is larger than 16 MiB.");
  constexpr std::string_view kForm = "write one 'target.path: golden.path' on each line.";
  ModuleNames names;
  try {
    const YAML::Node root = YAML::LoadFile(file.string());
    if (!root.IsMap()) throw refuse(kForm);
    for (const auto& entry : root) {
      const int line = entry.first.Mark().line + 1;
      if (!entry.first.IsScalar() || !entry.second.IsScalar()) {
        throw refuse(fmt::format("line {}: {}", line, kForm));
      }
      const auto [known, is_new] =
          names.declared_.emplace(entry.first.Scalar(), entry.second.Scalar());
      if (!is_new && known->second != entry.second.Scalar()) {
        throw refuse(fmt::format("line {}: '{}' is mapped twice.", line, known->first));
      }
      names.learn(entry.second.Scalar(), entry.first.Scalar());
    }
  } catch (const YAML::Exception& error) {
    throw refuse(fmt::format("line {}: {}.", error.mark.line + 1, error.msg));
  }
  return names;
}

ModuleNames ModuleNames::stored_in(const Trace& trace) {
  ModuleNames names;
  for (const auto& [key, golden] :
       trace.fact(kFollowFact).empty() ? Trace::Facts{} : trace.facts()) {
    if (!key.starts_with(kMappingFact)) continue;
    names.declared_.emplace(key.substr(kMappingFact.size()), golden);
    names.learn(golden, key.substr(kMappingFact.size()));
  }
  return names;
}

void ModuleNames::learn(std::string_view golden, std::string_view target) {
  to_golden_.emplace(target, golden);
  to_target_.emplace(golden, target);
}

std::optional<std::string> ModuleNames::declared(std::string_view target) const {
  return translate(declared_, target);
}

std::string_view ModuleNames::as_declared(std::string_view target) const {
  const auto found = declared_.find(target);
  return found == declared_.end() ? target : found->second;
}

std::string ModuleNames::to_golden(std::string_view target) const {
  return translate(to_golden_, target).value_or(std::string(target));
}

std::string ModuleNames::to_target(std::string_view golden) const {
  return translate(to_target_, golden).value_or(std::string(golden));
}

}  // namespace numprobe
