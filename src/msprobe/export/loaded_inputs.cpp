#include "msprobe/export/loaded_inputs.h"

#include <fmt/format.h>

#include "base/json_option.h"
#include "base/text.h"

namespace numprobe {
namespace {

bool is_forward_of_module(std::string_view entry) {
  const size_t direction = entry.rfind(".forward.");
  return entry.starts_with("Module.") && direction != std::string_view::npos &&
         number_after(".forward.", entry.substr(direction));
}

}  // namespace

LoadedInputs LoadedInputs::read(const Option& section) {
  LoadedInputs load;
  for (const auto& [key, option] : section.members()) {
    // clang-format off
    // NOLINTBEGIN(readability-braces-around-statements)
    if (key == "path")                 load.dump = option.text();
    else if (key == "modules")         load.entries = option.texts();
    else if (key == "step")            load.steps = option.numbers();
    else if (key == "rank")            load.ranks = option.numbers();
    else if (key == "dump_after_load") load.is_dumped = option.flag();
    else section.refuse(fmt::format("path, modules, step, rank and dump_after_load, not '{}'", key));
    // NOLINTEND(readability-braces-around-statements)
    // clang-format on
  }
  if (load.entries.empty() || !std::ranges::all_of(load.entries, is_forward_of_module))
    throw Error("load.modules takes a list of names like 'Module.fc.Linear.forward.0'.");
  if (!std::filesystem::is_directory(load.dump)) {
    throw Error(fmt::format("load.path takes the folder of an earlier dump, and '{}' is none.",
                            load.dump.string()));
  }
  load.dump = std::filesystem::absolute(load.dump);
  return load;
}

std::filesystem::path LoadedInputs::folder_for(int64_t step, int rank) const {
  const std::filesystem::path of_step = dump / fmt::format("step{}", step);
  const std::filesystem::path of_rank = of_step / fmt::format("rank{}", rank);
  if (std::filesystem::is_directory(of_rank)) return of_rank / "dump_tensor_data";
  // A process with no group has a folder with its id.
  std::vector<std::filesystem::path> folders;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(of_step, ignored)) {
    if (rank == 0 && number_after("proc", entry.path().filename().string()))
      folders.push_back(entry.path());
  }
  if (folders.size() != 1) {
    throw Error(fmt::format("{} has {} folders for rank {}, and needs one.", of_step.string(),
                            folders.size(), rank));
  }
  return folders[0] / "dump_tensor_data";
}

}  // namespace numprobe
