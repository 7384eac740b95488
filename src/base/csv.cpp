#include "base/csv.h"

#include <csv.h>

#include <algorithm>

#include "base/file.h"

namespace numprobe {
namespace {

void restore_decimal_point(std::string& cell) {
  if (std::ranges::count(cell, ',') == 1 &&
      cell.find_first_not_of("0123456789,+-eE%") == std::string::npos)
    cell[cell.find(',')] = '.';
}

}  // namespace

std::vector<CsvRow> read_csv(const std::filesystem::path& path) {
  const Mapping file = map_input(path);
  const std::string_view text = text_of(file);
  std::vector<CsvRow> rows(1);
  const auto add_cell = [](void* cell, size_t size, void* all) {
    static_cast<std::vector<CsvRow>*>(all)->back().emplace_back(
        std::string_view(static_cast<const char*>(cell), size));
  };
  const auto end_row = [](int, void* all) {
    static_cast<std::vector<CsvRow>*>(all)->emplace_back();
  };
  csv_parser parser{};
  csv_init(&parser, 0);
  // Excel saves so where the comma is the decimal mark.
  const std::string_view header = text.substr(0, text.find('\n', text.find_first_not_of("\r\n")));
  const bool has_semicolons = std::ranges::count(header, ';') > std::ranges::count(header, ',');
  if (has_semicolons) csv_set_delim(&parser, ';');
  csv_parse(&parser, text.data(), text.size(), add_cell, end_row, &rows);
  csv_fini(&parser, add_cell, end_row, &rows);
  csv_free(&parser);
  std::erase_if(rows,
                [](const CsvRow& row) { return std::ranges::all_of(row, &std::string::empty); });
  for (CsvRow& row : rows) {
    if (has_semicolons) std::ranges::for_each(row, restore_decimal_point);
  }
  return rows;
}

}  // namespace numprobe
