#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "trace/trace.h"

namespace numprobe {

// Translates dotted module paths between the runs. A pair of paths covers everything below them.
class ModuleNames {
 public:
  // Reads a YAML mapping from target paths to golden paths. Throws Error.
  static ModuleNames read(const std::filesystem::path& file);

  // The mapping with which a run followed its golden one.
  static ModuleNames stored_in(const Trace& trace);

  // Adds a pair that was found; it never replaces an earlier one.
  void learn(std::string_view golden, std::string_view target);

  // The golden path according to the user's mapping alone.
  [[nodiscard]] std::optional<std::string> declared(std::string_view target) const;
  // For a whole name, such as an operator's or a class's: the user's mapping of it, or itself.
  [[nodiscard]] std::string_view as_declared(std::string_view target) const;
  [[nodiscard]] std::string to_golden(std::string_view target) const;
  [[nodiscard]] std::string to_target(std::string_view golden) const;

  using Paths = std::map<std::string, std::string, std::less<>>;
  [[nodiscard]] const Paths& declarations() const { return declared_; }

  // The entries of imported calls, from the target's to the golden run's.
  std::multimap<std::string, std::string, std::less<>> entries;

 private:
  Paths declared_;
  Paths to_golden_;
  Paths to_target_;
};

}  // namespace numprobe
