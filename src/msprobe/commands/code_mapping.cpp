#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "base/csv.h"
#include "base/error.h"
#include "base/sheet_file.h"
#include "dialects/kernel_dump/dump_folder.h"
#include "msprobe/commands/commands.h"
#include "msprobe/commands/spelling.h"

namespace numprobe::msprobe {
namespace {

namespace fs = std::filesystem;

struct Tally {
  int64_t tensors = 0;
  int64_t mapped = 0;
};

// The cells under "Code Stack" and "Scope Name".
std::array<std::string, 2> source_of(std::string_view kernel, const KernelMap& map, Tally& tally) {
  ++tally.tensors;
  const IrNode* node = map.find(kernel);
  if (node == nullptr) return {};
  ++tally.mapped;
  std::string stack;
  for (const IrFrame& frame : map.stack_of(*node)) {
    stack += fmt::format("{}In file {}:{}/{}/", stack.empty() ? "" : "\n", frame.file, frame.line,
                         frame.code);
  }
  return {stack, node->scope};
}

// Through a second file, so that a failure leaves the dump as it was.
void extend_statistics(const fs::path& file, const KernelMap& map, Tally& tally) {
  std::vector<CsvRow> rows = read_csv(file);
  CsvRow header = rows.empty() ? CsvRow() : rows.front();
  const auto name = static_cast<size_t>(std::ranges::find(header, "Op Name") - header.begin());
  if (name == header.size())
    throw Error(fmt::format("{} lacks the column Op Name.", file.string()));
  while (header.back().empty() || header.back() == "Code Stack" || header.back() == "Scope Name") {
    header.pop_back();
  }
  const size_t width = header.size();
  header.insert(header.end(), {"Code Stack", "Scope Name"});
  const fs::path next = file.string() + ".new";
  const auto sheet = SheetFile::create_csv(next, header);
  for (CsvRow& row : rows | std::views::drop(1)) {
    row.resize(width);
    std::ranges::move(source_of(row[name], map, tally), std::back_inserter(row));
    std::vector<Cell> cells;
    for (std::string& text : row) cells.push_back({std::move(text)});
    sheet->add_row(cells);
  }
  sheet->finish();
  fs::rename(next, file);
}

void list_files(const std::vector<DumpedTensor>& tensors, const fs::path& path,
                const KernelMap& map, Tally& tally) {
  const auto sheet = SheetFile::create_csv(path, {"File Path", "Code Stack", "Scope Name"});
  for (const DumpedTensor& tensor : tensors) {
    const auto [stack, scope] = source_of(tensor.kernel, map, tally);
    sheet->add_row(std::vector<Cell>{{fs::absolute(tensor.file)}, {stack}, {scope}});
  }
  sheet->finish();
}

std::vector<fs::path> files_at(const fs::path& dump) {
  if (!fs::exists(dump)) throw Error(fmt::format("{} does not exist.", dump.string()));
  if (!fs::is_directory(dump)) return {fs::absolute(dump)};
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(dump)) {
    files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace

void map_code(const fs::path& ir, const fs::path& dump, const fs::path& output,
              const Console& console) {
  KernelMap map;
  for (const fs::path& file : ir_files_at(ir)) map.add(file);
  const std::vector<fs::path> files = files_at(dump);
  std::set<fs::path> folders;
  for (const fs::path& file : files) {
    if (file.extension() == ".npy") folders.insert(file.parent_path());
  }
  Unread unread;
  std::vector<DumpedTensor> tensors = list_dumped({folders.begin(), folders.end()}, unread);
  std::erase_if(tensors, [&](const DumpedTensor& tensor) {
    return !std::ranges::binary_search(files, tensor.file);
  });
  for (const std::string& caveat : unread.caveats()) console.warn(caveat);
  Tally tally;
  if (!tensors.empty()) {
    const fs::path path = result_path(output, fmt::format("code_mapping_{}.csv", time_stamp()));
    list_files(tensors, path, map, tally);
    console.say(path.string());
  }
  for (const fs::path& file : files) {
    if (!tensors.empty() || file.filename() != "statistic.csv") continue;
    extend_statistics(file, map, tally);
    console.say(file.string());
  }
  if (tally.tensors == 0) {
    throw Error(fmt::format("{} holds no kernel's .npy file and no statistic.csv.", dump.string()));
  }
  console.say(
      fmt::format("{} of {} tensors belong to a kernel in the IR.", tally.mapped, tally.tensors));
}

}  // namespace numprobe::msprobe
