// msprobe's config.json, of its releases 8.x and 26.x. docs/msprobe.md describes each key.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/number_set.h"
#include "msprobe/export/crop.h"
#include "msprobe/export/loaded_inputs.h"

namespace numprobe {

// As a list in summary_mode names Max, Min, Mean and Norm.
inline constexpr std::array<std::string_view, 4> kPlainStatistics{"max", "min", "mean", "l2norm"};

struct DumpConfig {
  std::string task = "statistics";
  std::string level = "L1";
  std::string dump_path;
  NumberSet steps;
  NumberSet ranks;
  bool async_dump = false;
  bool low_precision = true;
  bool enable_dataloader = false;
  std::optional<bool> dump_enable;
  bool extra_info = true;
  std::string risk_level = "FOCUS";
  std::optional<std::vector<std::string>> custom_op_namespaces;
  std::optional<LoadedInputs> load;

  std::vector<std::string> scope;
  std::vector<std::string> list;
  std::vector<std::string> tensor_list;
  bool forward = true;
  bool backward = true;
  bool inputs = true;
  bool outputs = true;
  std::string summary_mode = "statistics";
  std::vector<std::string> kernel_statistics;  // A summary_mode that is a list, for level L2.
  std::vector<Crop> crops;
  std::string request_id;
  bool on_device = false;
  std::string bench_path;
  int64_t most_hits = 1;  // overflow_nums or diff_nums; -1 for all.

  // For the task free_benchmark.
  std::string pert_mode = "improve_precision";
  std::string fuzz_device;
  bool fixes = false;
  bool perturbs_backward = false;
  bool preheats = false;
  int64_t preheat_steps = 15;
  // For grad_probe, whose param_list is `list`.
  std::string grad_level = "L1";
  std::vector<double> bounds{-1, 0, 1};
  // For acc_check and run_ut: the names of APIs, without their prefix.
  std::vector<std::string> white_list;
  std::vector<std::string> black_list;
  std::string error_data_path;

  std::vector<std::string> warnings;  // About keys that it does not know, or that have no effect.

  [[nodiscard]] bool has_modules() const { return level == "L0" || level == "mix"; }
  [[nodiscard]] bool has_apis() const { return level == "L1" || level == "mix"; }
  [[nodiscard]] bool has_crops() const { return !crops.empty() || !request_id.empty(); }
  // Whether a list says which entries have tensor files.
  [[nodiscard]] bool names_files() const { return !(has_all_files() ? list : tensor_list).empty(); }
  [[nodiscard]] bool has_all_files() const { return task == "tensor" || task == "diff_check"; }
  // Whether an entry that begins so, such as "Module.fc.Linear", may have them. Any, if it is
  // empty.
  [[nodiscard]] bool wants_files(std::string_view stem) const;

  // Whether `list` leaves the entries that begin so.
  [[nodiscard]] bool lists(std::string_view stem) const;
  // pert_mode as a recording option.
  [[nodiscard]] std::string_view perturbation() const;

  // `overrides` is a JSON object whose keys win. Throws Error, which names the key and what it
  // takes.
  static DumpConfig read(const std::optional<std::filesystem::path>& file,
                         std::string_view overrides);
};

}  // namespace numprobe
