#pragma once

#include <functional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "msprobe/commands/judgement.h"
#include "msprobe/commands/metrics.h"

namespace numprobe::msprobe {

struct TableStyle {
  Mode mode = Mode::kStatistics;
  bool is_version_8 = false;
};

// What the engine says about one pair of dumps.
struct Ruling {
  const PendingComparison& judgement;
  const DumpLocation* where = nullptr;  // Of the target, if the judgement covers several files.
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
  ResultTable(const DumpStacks& stacks, TableStyle style, std::vector<TensorMetrics> measured);

  [[nodiscard]] const std::vector<std::string>& header() const { return header_; }

  // Visits the rows of each entry together.
  void fill(std::span<const Row> rows, const Ruling& ruling,
            const std::function<void(std::span<const ResultRow>)>& visit);

 private:
  [[nodiscard]] bool has_messages() const;
  void measure(ResultRow& row, size_t position);
  void conclude(std::span<ResultRow> rows, const Ruling& ruling);
  const std::string& stack_text(const DumpEntry& entry);

  const DumpStacks& stacks_;
  TableStyle style_;
  std::vector<TensorMetrics> measured_;
  std::vector<std::string> header_;
  std::unordered_map<const std::vector<DumpFrame>*, std::string> stack_texts_;
  StatisticCells target_statistics_;
  StatisticCells golden_statistics_;
};

}  // namespace numprobe::msprobe
