#include "msprobe/commands/result_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "msprobe/commands/spelling.h"

namespace numprobe::msprobe {
namespace {

using enum Gap::Size;

constexpr std::array<const char*, 3> kResultNames{"pass", "warning", "error"};

std::string requires_grad_text(const DumpLeaf* leaf) {
  if (leaf == nullptr || !leaf->requires_grad) return std::string(kNotAvailable);
  return *leaf->requires_grad ? "True" : "False";
}

std::string_view file_name(const DumpLeaf* leaf) {
  if (leaf == nullptr) return kNotAvailable;
  return leaf->data_name.empty() ? "-1" : std::string_view(leaf->data_name);
}

void add_descriptions(const Row& row, std::vector<Cell>& cells) {
  const auto add_both = [&](const auto& describe) {
    cells.push_back({describe(*row.entry, *row.leaf)});
    cells.push_back({row.golden != nullptr ? describe(*row.golden_entry, *row.golden)
                                           : std::string(kNotAvailable)});
  };
  add_both(row_name);
  add_both([](const DumpEntry&, const DumpLeaf& leaf) { return dtype_text(leaf); });
  add_both([](const DumpEntry&, const DumpLeaf& leaf) { return shape_text(leaf); });
  add_both([](const DumpEntry&, const DumpLeaf& leaf) { return requires_grad_text(&leaf); });
}

// Null if the entry of these rows is not blamed. The engine names a repeated finding once, so in
// other files it holds if the entry is far off there too.
const Finding* culprit_among(std::span<const ResultRow> rows, const EngineVerdict& engine) {
  const auto is_far = [](const ResultRow& row) { return row.gap.size == kLarge; };
  const DumpLocation* where = engine.where;
  const Finding* repeated = nullptr;
  for (const Finding& finding : engine.comparison.get().culprits) {
    const Place& place = finding.place;
    if (place.entry != rows.front().row.entry->full_name) continue;
    if (where == nullptr || (place.rank == where->rank && place.step == where->step))
      return &finding;
    if (finding.repeats > 0 && std::ranges::any_of(rows, is_far)) repeated = &finding;
  }
  return repeated;
}

// Why a row that is no culprit cannot pass; empty if it can.
std::string warning_for(const Gap& gap, Verdict verdict) {
  if (gap.size == kNotCompared) return "Not compared: " + gap.reason;
  if (gap.size == kNone) return "";
  if (verdict == Verdict::kIncomparable) {
    return "Differs, and there is no verdict" + (gap.reason.empty() ? "" : ": " + gap.reason);
  }
  if (gap.size == kSmall || verdict != Verdict::kDiverged) return "";
  return "Far off, but not named as the cause: " + gap.reason;
}

}  // namespace

std::vector<std::string> metric_titles(Mode mode) {
  if (mode == Mode::kChecksum) return {"NPU MD5", "BENCH MD5"};
  if (mode == Mode::kTensor) {
    return {"Cosine",
            "EucDist",
            "MaxAbsErr",
            "MaxRelativeErr",
            "One Thousandth Err Ratio",
            "Five Thousandths Err Ratio"};
  }
  return {"Max diff",       "Min diff",       "Mean diff",       "L2norm diff",
          "MaxRelativeErr", "MinRelativeErr", "MeanRelativeErr", "NormRelativeErr"};
}

ResultTable::ResultTable(const DumpStacks& stacks, Mode mode, bool is_version_8,
                         std::vector<TensorMetrics> measured)
    : stacks_(stacks), mode_(mode), is_version_8_(is_version_8), measured_(std::move(measured)) {
  for (const char* title : {"Name", "Dtype", "Tensor Shape", "Requires_grad"}) {
    for (const char* run : {"NPU", "Bench"}) header_.push_back(fmt::format("{} {}", run, title));
  }
  std::ranges::move(metric_titles(mode), std::back_inserter(header_));
  for (const char* run : {"NPU", "Bench"}) {
    for (const char* title : {"max", "min", "mean", "l2norm"}) {
      if (mode != Mode::kChecksum) header_.push_back(fmt::format("{} {}", run, title));
    }
  }
  const bool has_tensors = mode == Mode::kTensor;
  header_.emplace_back("Requires_grad Consistent");
  header_.emplace_back(is_version_8 && has_tensors ? "Accuracy Reached or Not" : "Result");
  if (has_messages()) header_.emplace_back("Err_message");
  if (!stacks.by_entry.empty()) header_.emplace_back("NPU_Stack_Info");
  if (has_tensors) header_.emplace_back("Data_name");
}

bool ResultTable::has_messages() const { return !is_version_8_ || mode_ != Mode::kChecksum; }

void ResultTable::fill(std::span<const Row> rows, const EngineVerdict& engine,
                       const std::function<void(std::span<const ResultRow>)>& visit) {
  // Bounds the memory of rows that wait for the verdict.
  constexpr size_t kMostWaiting = 50'000;
  std::vector<ResultRow> waiting;
  std::vector<size_t> counts;  // Of each waiting entry's rows.
  for (size_t next = 0, used = 0; next < rows.size();) {
    counts.push_back(0);
    for (const DumpEntry* entry = rows[next].entry; next < rows.size() && rows[next].entry == entry;
         ++next) {
      if (used == waiting.size()) waiting.emplace_back().cells.reserve(header_.size());
      waiting[used].row = rows[next];
      measure(waiting[used++], next);
      ++counts.back();
    }
    if (next < rows.size() && used < kMostWaiting && !engine.is_ready()) continue;
    std::span<ResultRow> rest = waiting;
    for (const size_t count : counts) {
      conclude(rest.first(count), engine);
      visit(rest.first(count));
      rest = rest.subspan(count);
    }
    counts.clear();
    used = 0;
  }
}

void ResultTable::measure(ResultRow& result, size_t position) {
  const Row& row = result.row;
  std::vector<Cell>& cells = result.cells;
  cells.clear();
  add_descriptions(row, cells);
  if (mode_ == Mode::kChecksum) {
    result.gap = add_checksums(row, cells);
  } else {
    fill_statistics(row.leaf, target_statistics_);
    fill_statistics(row.golden, golden_statistics_);
    if (mode_ == Mode::kTensor) {
      result.gap = measured_[position].gap;
      std::ranges::move(measured_[position].cells, std::back_inserter(cells));
    } else {
      result.gap =
          add_statistic_metrics(row, target_statistics_, golden_statistics_, is_version_8_, cells);
    }
    std::ranges::move(target_statistics_, std::back_inserter(cells));
    std::ranges::move(golden_statistics_, std::back_inserter(cells));
  }
  cells.push_back(Cell::of(requires_grad_text(row.leaf) == requires_grad_text(row.golden)));
}

void ResultTable::conclude(std::span<ResultRow> rows, const EngineVerdict& engine) {
  const Finding* culprit = culprit_among(rows, engine);
  const Verdict verdict = engine.comparison.get().verdict;
  for (ResultRow& one : rows) {
    std::string reason = culprit ? culprit->reason : warning_for(one.gap, verdict);
    if (culprit && one.gap.size == kNotCompared) reason += ' ' + warning_for(one.gap, verdict);
    one.result = culprit ? Result::kError : reason.empty() ? Result::kPass : Result::kWarning;
    const char* level = kResultNames.at(static_cast<size_t>(one.result));
    one.cells.push_back({level});
    if (has_messages() && is_version_8_) {
      one.cells.push_back({reason});
    } else if (has_messages()) {
      one.cells.push_back({reason.empty() ? "[]" : json_list({level + (": " + reason)})});
    }
    if (!stacks_.by_entry.empty()) {
      one.cells.push_back(
          {&one == rows.data() ? stack_text(*one.row.entry) : std::string(kNotAvailable)});
    }
    if (mode_ == Mode::kTensor) {
      one.cells.push_back({python_list({file_name(one.row.leaf), file_name(one.row.golden)})});
    }
  }
}

const std::string& ResultTable::stack_text(const DumpEntry& entry) {
  const std::vector<DumpFrame>* stack = stacks_.find(entry.full_name);
  std::string& text = stack_texts_[stack];
  if (text.empty()) text = stack != nullptr ? python_list(frame_texts(stack)) : kNotAvailable;
  return text;
}

}  // namespace numprobe::msprobe
