#pragma once

#include <functional>
#include <future>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "judge/run_comparison.h"
#include "msprobe/commands/metrics.h"
#include "msprobe/dump/dump_tree.h"

namespace numprobe::msprobe {

// What the engine says about one pair of dumps.
struct EngineVerdict {
  const std::shared_future<RunComparison>& comparison;
  const DumpLocation* where = nullptr;  // Of the target, if the comparison covers several files.

  [[nodiscard]] bool is_ready() const {
    return comparison.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
};

enum class Result : uint8_t { kPass, kWarning, kError };

struct ResultRow {
  Row row;
  Gap gap;
  Result result = Result::kPass;
  std::vector<Cell> cells;
};

std::vector<std::string> metric_titles(Mode mode);

// Measures the rows of a pair of dumps, and lays them out in msprobe's columns.
class ResultTable {
 public:
  // In tensor mode, `measured` has an item for each row.
  ResultTable(const DumpStacks& stacks, Mode mode, bool is_version_8,
              std::vector<TensorMetrics> measured);

  [[nodiscard]] const std::vector<std::string>& header() const { return header_; }

  // Visits the rows of each entry together.
  void fill(std::span<const Row> rows, const EngineVerdict& engine,
            const std::function<void(std::span<const ResultRow>)>& visit);

 private:
  [[nodiscard]] bool has_messages() const;
  void measure(ResultRow& row, size_t position);
  void conclude(std::span<ResultRow> rows, const EngineVerdict& engine);
  const std::string& stack_text(const DumpEntry& entry);

  const DumpStacks& stacks_;
  Mode mode_;
  bool is_version_8_;
  std::vector<TensorMetrics> measured_;
  std::vector<std::string> header_;
  std::unordered_map<const std::vector<DumpFrame>*, std::string> stack_texts_;
  StatisticCells target_statistics_;
  StatisticCells golden_statistics_;
};

}  // namespace numprobe::msprobe
