// The JSON files of --diff_analyze.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "msprobe/commands/earliest.h"
#include "msprobe/commands/result_table.h"

namespace numprobe::msprobe {

// Takes the entries of one rank in order.
class DifferenceLog {
 public:
  // With culprits, only they can be the first difference.
  DifferenceLog(const std::vector<std::string>& header, const DumpStacks& stacks, int rank,
                bool has_culprits);

  void add(std::span<const ResultRow> rows);

  // {entry: {"is_same": bool, "op_items": [row]}}
  [[nodiscard]] std::string json() const { return '{' + entries_ + "\n}\n"; }
  [[nodiscard]] const Timeline& timeline() const { return timeline_; }

 private:
  [[nodiscard]] std::string item(const ResultRow& row, bool is_first) const;
  [[nodiscard]] std::string target_values(std::span<const ResultRow> rows, bool of_outputs) const;
  [[nodiscard]] std::string stack_of(const DumpEntry& entry) const;

  const std::vector<std::string>& header_;
  const DumpStacks& stacks_;
  bool has_culprits_;
  Timeline timeline_;
  std::string entries_;
};

}  // namespace numprobe::msprobe
