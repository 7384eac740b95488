// Runs a run's calls again, and holds them against a more exact reference.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/progress.h"
#include "check/case_reader.h"
#include "check/case_result.h"

namespace numprobe {

// docs/checking.md describes each option.
struct CheckOptions {
  NumberSet steps;
  NumberSet ranks;
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  std::vector<std::string> devices;  // Empty for the framework's accelerator, or else the CPU.
  std::vector<std::string> imports;
  int64_t workers = 0;  // 0 for one on each device.
  int64_t seed = 0;
  double timeout = 300;
  bool resume = false;
  std::filesystem::path output;  // Empty for "check" in the run's folder.
  std::string python = "python3";

  // For commands that write their own tables.
  bool with_figures = false;
  std::filesystem::path
      tensors;  // Where the tensors of flawed calls go, named after their entries.
  std::function<bool(const Place&)> admits;
  std::string journal = "journal.jsonl";

  // For `compare`: only this call, with a script whatever comes of it.
  std::optional<Place> only;
  // What its script is to expect if the replay finds no flaw.
  struct Golden {
    std::filesystem::path file;  // The elements.
    DType dtype;
    int64_t count;
    size_t result;  // The position among the call's results.
    double limit;   // Relative.
  };
  std::optional<Golden> golden;
  Progress progress;

  static CheckOptions from_json(std::string_view json);
};

enum class CheckVerdict : uint8_t { kPassed, kFailed, kInconclusive };

std::string_view to_string(CheckVerdict verdict);

struct CheckedCalls {
  std::vector<Place> places;  // Of equal calls; the one that was run is the first.
  CaseResult outcome;
  bool is_heavy = false;  // A matrix product, a convolution or attention.
};

struct CheckReport {
  std::string run;
  CheckVerdict verdict = CheckVerdict::kInconclusive;
  std::string summary;
  std::vector<Finding> culprits;  // One for each operator and cause, the earliest first.
  int64_t calls = 0;
  int64_t checked = 0;
  int64_t replayed = 0;                    // The others were equal to one of these.
  int64_t recorded = 0;                    // Whose recorded results were judged too.
  std::map<std::string, int64_t> skipped;  // By reason.
  std::vector<CheckedCalls> groups;
  std::vector<std::string> notes;
  std::vector<std::string> advice;
};

// Throws Error if the run cannot be read, or no worker can start.
CheckReport check_run(const CaseSource& source, const std::filesystem::path& path,
                      const CheckOptions& options);

}  // namespace numprobe
