// msprobe's commands. Each writes that tool's files or throws Error.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "base/number_set.h"
#include "check/check.h"
#include "msprobe/commands/mappings.h"

namespace numprobe::msprobe {

// Take one line each, without its end.
struct Console {
  std::function<void(const std::string&)> say;
  std::function<void(const std::string&)> warn;
};

struct CompareRequest {
  std::filesystem::path golden;
  std::filesystem::path target;
  std::filesystem::path output;
  std::optional<std::filesystem::path> stack_folder;  // If not the target's own.
  NumberSet steps;
  NumberSet ranks;
  Mappings mappings;
  bool as_xlsx = false;
  bool is_version_8 = false;
  bool finds_first_difference = false;
  // For folders of .npy files, with the golden name of those whose names differ.
  bool has_loose_files = false;
  std::map<std::string, std::string> file_names;
};

void compare(const CompareRequest& request, const Console& console);

void compare_folders(const CompareRequest& request, const Console& console);

// The target is a trainer's dump, and the golden one an inference engine's.
void compare_with_engine(const CompareRequest& request, const Console& console);

// Of two folders of ATB's, each with a statistic.csv.
void compare_atb(const CompareRequest& request, const Console& console);

void check_overflow(const std::filesystem::path& input, const std::filesystem::path& output,
                    const Console& console);

struct AccuracyRequest {
  std::filesystem::path dump;
  std::filesystem::path output = ".";
  std::optional<std::filesystem::path> config;
  std::optional<std::filesystem::path> resumed;  // The result file of an earlier check.
  bool saves_error_data = false;
  CheckOptions options;
};

void check_accuracy(const AccuracyRequest& request, const Console& console);

// Of the details files that check_accuracy() wrote on two devices.
void compare_precision(const std::filesystem::path& target, const std::filesystem::path& golden,
                       const std::filesystem::path& output, const Console& console);

// Of two packs, or of two checkpoints. `output` may be empty.
void check_config(const std::filesystem::path& golden, const std::filesystem::path& target,
                  const std::filesystem::path& output, const Console& console);

struct GraphRequest {
  std::filesystem::path target;
  std::filesystem::path golden;  // May be empty.
  std::filesystem::path output = "./output";
  bool checks_overflow = false;
};

void draw_graph(const GraphRequest& request, const Console& console);

void merge_results(const std::filesystem::path& input, const std::filesystem::path& output,
                   const std::filesystem::path& config, const Console& console);

// Of two folders of SingleSave's.
void compare_saved(const std::filesystem::path& first, const std::filesystem::path& second,
                   const std::filesystem::path& output, const Console& console);

// Of `options` it uses the interpreter and the imports.
void generate_script(const std::filesystem::path& config_file, const std::filesystem::path& output,
                     CheckOptions options, const Console& console);

// ATB's .bin files, to the `type` "pt" or "npy".
void convert_tensor_files(const std::filesystem::path& input, const std::filesystem::path& output,
                          const std::string& type, const Console& console);

void describe_tensor_file(const std::filesystem::path& path, bool saves_text,
                          const Console& console);

struct TensorFilesRequest {
  std::string target;
  std::string golden;
  double atol = 0.001;
  double rtol = 0.001;
  size_t most_printed = 20;
  bool saves_text = false;
};

void compare_tensor_files(const TensorFilesRequest& request, const Console& console);

void map_code(const std::filesystem::path& ir, const std::filesystem::path& dump,
              const std::filesystem::path& output, const Console& console);

}  // namespace numprobe::msprobe
