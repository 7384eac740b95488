// The commands, with their arguments parsed. Each returns its exit code or throws Error.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "report/exit_code.h"

namespace numprobe {

// The files that a result is wanted in.
struct Outputs {
  std::optional<std::string> json;
  std::optional<std::string> html;
};

struct CompareArguments {
  std::string golden;
  std::optional<std::string> target;
  std::string steps;
  std::string ranks;
  std::optional<std::string> noise;
  std::optional<std::string> mapping;
  Outputs outputs;
  std::optional<std::string> csv;
  std::optional<std::string> xlsx;
  std::optional<std::string> reproduce;
  std::string python;
  bool exact = false;
  bool calls = false;
};

struct NanArguments {
  std::string run;
  std::string steps;
  Outputs outputs;
};

struct ShowArguments {
  std::string run;
  std::optional<int64_t> step;
  std::optional<int> rank;
  bool calls = false;
  std::vector<std::string> match;
  std::optional<uint32_t> call;
  std::optional<uint32_t> tensor;
  Outputs outputs;
};

struct MapArguments {
  std::string dump;
  std::vector<std::string> ir;
  std::optional<std::string> json;
};

struct ExportArguments {
  std::string run;
  std::string output;
  std::string format;
  std::string steps;
  std::string ranks;
};

struct RunArguments {
  std::string output;
  std::vector<std::string> command;
  std::optional<std::string> level;
  std::optional<std::string> steps;
  std::optional<std::string> ranks;
  std::optional<std::string> baseline;
  std::optional<std::string> perturb;
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  std::vector<std::string> between;
  std::vector<std::string> phases;
  std::vector<std::string> directions;
  std::vector<std::string> tensors;
  std::vector<std::string> sharding;
  std::vector<std::string> kernel;
  std::optional<std::string> keep_bytes;
  std::optional<std::string> summaries;
  int64_t keep_steps = 0;
  int64_t keep_nonfinite = 0;
  int64_t keep_differing = 0;
  bool reread = false;
  bool overwrite = false;
  bool fix = false;
  bool from_start = false;
  bool as_msprobe = false;
};

int compare_command(const CompareArguments& arguments);
int nan_command(const NanArguments& arguments);
int show_command(const ShowArguments& arguments);
int map_command(const MapArguments& arguments);
int export_command(const ExportArguments& arguments);
int run_command(const RunArguments& arguments);
// Parses the words after `msprobe` itself.
int msprobe_command(std::vector<std::string> words);

}  // namespace numprobe
