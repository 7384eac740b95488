#include "base/csv.h"

#include <csv.h>

#include <algorithm>

#include "base/file.h"

namespace numprobe {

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
  csv_parse(&parser, text.data(), text.size(), add_cell, end_row, &rows);
  csv_fini(&parser, add_cell, end_row, &rows);
  csv_free(&parser);
  std::erase_if(rows,
                [](const CsvRow& row) { return std::ranges::all_of(row, &std::string::empty); });
  return rows;
}

}  // namespace numprobe
