#include "check/case.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "graph/fingerprint.h"

namespace numprobe {

std::string CaseArgument::label() const { return fmt::format("{}", fmt::join(path, ".")); }

bool ReplayCase::has_kept_inputs() const {
  const auto is_kept = [](const CaseArgument& one) { return !one.tensor || one.tensor->is_kept(); };
  return std::ranges::all_of(arguments, is_kept) && std::ranges::all_of(gradients, is_kept);
}

const CaseArgument* ReplayCase::argument(std::string_view label) const {
  const auto found = std::ranges::find(arguments, label, &CaseArgument::label);
  return found == arguments.end() ? nullptr : &*found;
}

DType ReplayCase::precision() const {
  DType coarsest = DType::kOpaque;
  for (const auto* side : {&arguments, &gradients, &results}) {
    for (const CaseArgument& one : *side) {
      if (one.tensor) coarsest = coarser(coarsest, one.tensor->dtype);
    }
  }
  return coarsest;
}

// Attention is flagged for its dropout, which a replay turns off.
bool ReplayCase::draws() const { return (flags & kRandom) != 0 && !op.has(kDrawsForDropout); }

uint64_t ReplayCase::signature() const {
  Fingerprint key;
  key.add(name).add(skip_reason);
  if (!graph.empty()) key.add(graph);
  for (const auto* side : {&arguments, &gradients, &results}) {
    key.add(side->size());
    for (const CaseArgument& one : *side) {
      key.add(one.label()).add(to_string(one.scalar));
      if (!one.tensor) continue;
      const CaseTensor& tensor = *one.tensor;
      key.add(static_cast<uint64_t>(tensor.dtype))
          .add(tensor.layout.shape)
          .add(tensor.layout.strides);
      if (!tensor.summary || (side == &results && !tensor.is_kept())) continue;
      if (tensor.is_kept()) {
        key.add(tensor.summary->digest);
      } else {
        // Numbers within a factor of 256 take the same ways through a kernel.
        const double peak = tensor.summary->peak();
        key.add(peak > 0 ? static_cast<uint64_t>(std::ilogb(peak) + 2048) / 8 : 0);
        key.add(tensor.summary->masks + tensor.summary->negative_infs > 0 ? 1 : 0);
      }
    }
  }
  return key.value();
}

double ReplayCase::difficulty() const {
  double sum = 0;
  for (const CaseArgument& one : arguments) {
    if (one.tensor && one.tensor->summary) sum += std::log1p(one.tensor->summary->peak());
  }
  return sum;
}

}  // namespace numprobe
