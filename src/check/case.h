// One recorded call with all that is needed to run it again.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "graph/kernel_precision.h"
#include "graph/operator_rule.h"
#include "result/finding.h"

namespace numprobe {

struct CaseTensor {
  DType dtype = DType::kOpaque;
  Layout layout;
  std::optional<Summary> summary;
  TensorView content;          // If the trace kept it,
  std::filesystem::path file;  // or a dump did.

  [[nodiscard]] bool is_kept() const {
    return content.data != nullptr || !file.empty() || element_count(layout.shape) == 0;
  }
};

struct CaseArgument {
  std::vector<std::string> path;  // A name or a position, then the keys and positions within it.
  std::optional<CaseTensor> tensor;
  Scalar scalar;

  [[nodiscard]] std::string label() const;
};

struct ReplayCase {
  Place place;
  std::string name;  // Of the forward operator or API, also if `gradients` are given.
  Operator op;
  uint16_t flags = 0;
  KernelPrecision kernels;
  std::string graph;  // For a compiled region: the file of its eager graph.
  std::vector<CaseArgument> arguments;
  // Those of its results. With them, the case is the backward of the call.
  std::vector<CaseArgument> gradients;
  std::vector<CaseArgument> results;  // As recorded: "out.0", or the name of what it wrote.
  std::string skip_reason;            // Why it cannot be run; empty if it can.

  [[nodiscard]] bool has_kept_inputs() const;
  [[nodiscard]] const CaseArgument* argument(std::string_view label) const;
  // The coarsest floating-point type among its tensors.
  [[nodiscard]] DType precision() const;
  [[nodiscard]] bool draws() const;
  // Equal for calls that need only one check.
  [[nodiscard]] uint64_t signature() const;
  // Among such calls, the one for which this is highest is the hardest.
  [[nodiscard]] double difficulty() const;
};

}  // namespace numprobe
