#include "msprobe/commands/first_difference.h"

#include <fmt/format.h>

#include <algorithm>

#include "msprobe/commands/spelling.h"

namespace numprobe::msprobe {
namespace {

bool is_statistic(std::string_view title) {
  return title.ends_with(" max") || title.ends_with(" min") || title.ends_with(" mean") ||
         title.ends_with(" l2norm");
}

// Of the numbers, only the statistics are not written as text.
std::string json_cell(std::string_view title, const Cell& cell) {
  if (cell.kind == Cell::Kind::kBool) return cell.text == "True" ? "true" : "false";
  return cell.kind == Cell::Kind::kNumber && is_statistic(title) ? cell.text
                                                                 : json_string(cell.text);
}

bool is_result(const Row& row) {
  return row.leaf->side == DumpLeaf::Side::kOutput ||
         row.entry->name.direction == EntryName::Direction::kParametersGrad;
}

std::string p2p_members(const Row& row, std::string_view key) {
  const std::string golden = row.golden ? p2p_field(*row.golden_entry, *row.golden, key) : "N/A";
  return fmt::format(R"("NPU P2POp {0}": {1}, "Bench P2POp {0}": {2})", key,
                     json_string(p2p_field(*row.entry, *row.leaf, key)), json_string(golden));
}

}  // namespace

DifferenceLog::DifferenceLog(const std::vector<std::string>& header, const DumpStacks& stacks,
                             int rank, bool has_culprits)
    : header_(header), stacks_(stacks), has_culprits_(has_culprits) {
  timeline_.rank = rank;
}

void DifferenceLog::add(std::span<const ResultRow> rows) {
  const DumpEntry& entry = *rows.front().row.entry;
  const bool is_culprit = rows.front().result == Result::kError;
  const bool differs = is_culprit || std::ranges::any_of(rows, [](const ResultRow& one) {
                         return is_result(one.row) && one.gap.size == Gap::Size::kLarge &&
                                one.result != Result::kPass;
                       });
  entries_ += fmt::format("{}\n {}: {{\"is_same\": {}, \"op_items\": [",
                          entries_.empty() ? "" : ",", json_string(entry.full_name), !differs);
  for (const ResultRow& row : rows) {
    entries_.append(&row == rows.data() ? "\n  " : ",\n  ").append(item(row, &row == rows.data()));
  }
  entries_ += "]}";
  timeline_.add_entry(entry);
  if (timeline_.first || !(has_culprits_ ? is_culprit : differs)) return;
  timeline_.set_first_anomaly(
      entry,
      fmt::format(
          R"({{"op_name": {}, "data_info": {{"input": {}, "output": {}}}, "stack_info": {}}})",
          json_string(entry.full_name), target_values(rows, false), target_values(rows, true),
          stack_of(entry)));
}

std::string DifferenceLog::item(const ResultRow& row, bool is_first) const {
  const DumpEntry& entry = *row.row.entry;
  std::string json = "{";
  for (size_t column = 0; column < header_.size(); ++column) {
    const std::string& title = header_[column];
    const bool is_stack = is_first && title == "NPU_Stack_Info";
    json += fmt::format("\"{}\": {}, ", title,
                        is_stack ? stack_of(entry) : json_cell(title, row.cells[column]));
  }
  return json + fmt::format(R"("state": "{}", "api_origin_name": {}, {}, {}}})",
                            side_name(entry, *row.row.leaf), json_string(entry.full_name),
                            p2p_members(row.row, "op"), p2p_members(row.row, "peer"));
}

std::string DifferenceLog::target_values(std::span<const ResultRow> rows, bool of_outputs) const {
  std::string json;
  for (const ResultRow& row : rows) {
    if (is_result(row.row) != of_outputs) continue;
    json += fmt::format("{}{}: {{", json.empty() ? "" : ", ", json_string(row.cells[0].text));
    for (size_t column = 0; column < header_.size(); ++column) {
      const std::string& title = header_[column];
      if (!title.starts_with("NPU ") || (!is_statistic(title) && title != "NPU MD5")) continue;
      json += fmt::format("\"{}\": {}, ", title, json_cell(title, row.cells[column]));
    }
    json += fmt::format("\"NPU P2POp peer\": {}}}",
                        json_string(p2p_field(*row.row.entry, *row.row.leaf, "peer")));
  }
  return '{' + json + '}';
}

std::string DifferenceLog::stack_of(const DumpEntry& entry) const {
  const std::vector<DumpFrame>* stack = stacks_.find(entry.full_name);
  return stack != nullptr ? json_list(frame_texts(stack)) : json_string(kNotAvailable);
}

}  // namespace numprobe::msprobe
