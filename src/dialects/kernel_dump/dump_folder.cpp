#include "dialects/kernel_dump/dump_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <ranges>
#include <set>

#include "base/csv.h"
#include "base/error.h"
#include "base/number_set.h"
#include "import/statistics.h"

namespace numprobe {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxDepth = 7;
constexpr std::string_view kStatisticsFile = "statistic.csv";

// "{type}.{kernel}.{task}.{stream}.{time}.{input|output}.{slot}.{format}[.{dtype}].npy"
std::optional<DumpedTensor> parse_file_name(std::string_view name) {
  std::vector<std::string_view> parts;
  for (const auto part : name | std::views::split('.'))
    parts.emplace_back(part.begin(), part.end());
  for (size_t io = parts.size(); io-- > 5;) {
    if ((parts[io] != "input" && parts[io] != "output") || io + 2 >= parts.size()) continue;
    const auto time = number_after("", parts[io - 1]);
    const auto slot = number_after("", parts[io + 1]);
    if (!time || !slot) continue;
    DumpedTensor tensor;
    tensor.type = parts[0];
    tensor.kernel = std::string_view(parts[1].begin(), parts[io - 4].end());
    tensor.time = static_cast<uint64_t>(*time);
    tensor.is_output = parts[io] == "output";
    tensor.slot = static_cast<uint32_t>(*slot);
    tensor.described.dtype = dtype_spelled(parts[parts.size() - 2]);
    return tensor;
  }
  return std::nullopt;
}

void list_files(const fs::path& folder, std::vector<DumpedTensor>& tensors, Unread& unread) {
  // MindSpore numbers a file whose name is too long.
  std::map<std::string, std::string> long_names;
  if (fs::exists(folder / "mapping.csv")) {
    for (const CsvRow& row : read_csv(folder / "mapping.csv")) long_names[row.front()] = row.back();
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string own = entry.path().filename().string();
    if (entry.path().extension() == ".csv") continue;
    const auto renamed = long_names.find(own);
    std::optional<DumpedTensor> tensor =
        parse_file_name(renamed != long_names.end() ? renamed->second : own);
    if (!tensor || entry.path().extension() != ".npy") {
      unread.add(fmt::format("{} is not named like a dumped .npy file", entry.path().string()));
      continue;
    }
    tensor->file = entry.path();
    tensors.push_back(std::move(*tensor));
  }
}

bool has_column(const CsvRow& header, std::string_view name) {
  return std::ranges::count(header, name) > 0;
}

// Nothing for a row that is cut off.
std::optional<DumpedTensor> parse_statistics(const CsvRow& header, const CsvRow& row) {
  const auto cell = [&](std::string_view name) -> std::string_view {
    const auto column = static_cast<size_t>(std::ranges::find(header, name) - header.begin());
    return column < std::min(header.size(), row.size()) ? std::string_view(row[column]) : "";
  };
  const auto real = [&](std::string_view name) -> std::optional<double> {
    const std::string text(cell(name));
    char* end = nullptr;
    const double value = std::strtod(text.c_str(), &end);
    return end != text.c_str() ? std::optional(value) : std::nullopt;
  };
  const auto slot = number_after("", cell("Slot"));
  const size_t columns = header.size() - (header.back().empty() ? 1 : 0);
  const std::optional<Dims> shape = shape_in(cell("Shape"));
  if (row.size() < columns || !slot || !shape) return std::nullopt;
  DumpedTensor tensor;
  tensor.type = cell("Op Type");
  tensor.kernel = cell("Op Name");
  tensor.time = static_cast<uint64_t>(number_after("", cell("Timestamp")).value_or(0));
  tensor.is_output =
      (has_column(header, "IO") ? cell("IO") : cell("Input/Output")).ends_with("utput");
  tensor.slot = static_cast<uint32_t>(*slot);
  const DType dtype = dtype_spelled(cell("Data Type"));
  const Statistics statistics{real("Max Value"), real("Min Value"), real("Avg Value"),
                              real("L2Norm Value"),
                              cell(has_column(header, "MD5") ? "MD5" : "SHA1")};
  tensor.described = {dtype, *shape, summary_from(statistics, dtype, *shape)};
  // The extremes may leave NaN and Inf out.
  for (const auto& [name, count] : {std::pair("NaN Count", &Summary::nans),
                                    std::pair("Positive Inf Count", &Summary::positive_infs),
                                    std::pair("Negative Inf Count", &Summary::negative_infs)}) {
    const auto counted = number_after("", cell(name));
    if (counted && tensor.described.summary) (*tensor.described.summary).*count = *counted;
  }
  return tensor;
}

// Rows for tensors that have a file too are left out.
void list_statistics(const fs::path& file, std::vector<DumpedTensor>& tensors, Unread& unread) {
  std::set<std::tuple<std::string, bool, uint32_t>> have_files;
  for (const DumpedTensor& tensor : tensors) {
    if (!tensor.file.empty())
      have_files.emplace(file_spelling(tensor.kernel), tensor.is_output, tensor.slot);
  }
  const std::vector<CsvRow> rows = read_csv(file);
  for (const char* name : {"Op Name", "Slot", "Shape"}) {
    if (!rows.empty() && !has_column(rows[0], name))
      throw Error(
          fmt::format("{} lacks one of the columns Op Name, Slot and Shape.", file.string()));
  }
  for (size_t row = 1; row < rows.size(); ++row) {
    std::optional<DumpedTensor> tensor = parse_statistics(rows[0], rows[row]);
    if (!tensor) {
      unread.add(fmt::format("row {} of {} is not whole", row + 1, file.string()));
    } else if (!have_files.contains(
                   {file_spelling(tensor->kernel), tensor->is_output, tensor->slot})) {
      tensors.push_back(std::move(*tensor));
    }
  }
}

bool holds_dump(const fs::path& folder) {
  return fs::exists(folder / kStatisticsFile) || fs::exists(folder / "mapping.csv") ||
         std::ranges::any_of(fs::directory_iterator(folder), [](const fs::directory_entry& entry) {
           return parse_file_name(entry.path().filename().string()).has_value();
         });
}

// Kernel by kernel: "rank_{r}/{net}/{graph}/{step}". GE: "{time}/{device}/{model}/{id}/{step}",
// which may lie under "rank_{r}" and "step_{n}".
void add_folder(const fs::path& folder, DumpFolders& folders) {
  const fs::path whole = fs::canonical(folder);
  const std::vector<std::string> parts(whole.begin(), whole.end());
  std::optional<int64_t> step = number_after("", parts.back());
  std::optional<int64_t> rank = number_after("", parts[parts.size() < 4 ? 0 : parts.size() - 4]);
  if (!step || !holds_dump(folder)) return;
  for (const std::string& part :
       parts | std::views::drop(std::max<ptrdiff_t>(std::ssize(parts) - kMaxDepth - 1, 0))) {
    if (const auto number = number_after("rank_", part)) rank = number;
    if (const auto number = number_after("step_", part)) step = number;
  }
  folders[static_cast<int>(rank.value_or(0))][*step].push_back(folder);
}

void search(const fs::path& folder, int depth, DumpFolders& folders) {
  add_folder(folder, folders);
  if (depth == kMaxDepth) return;
  for (const fs::directory_entry& entry :
       fs::directory_iterator(folder, fs::directory_options::skip_permission_denied)) {
    if (entry.is_directory()) search(entry.path(), depth + 1, folders);
  }
}

}  // namespace

DumpFolders find_dump_folders(const fs::path& root) {
  DumpFolders folders;
  if (fs::is_directory(root)) search(root, 0, folders);
  return folders;
}

std::vector<DumpedTensor> list_dumped(const std::vector<fs::path>& folders, Unread& unread) {
  std::vector<DumpedTensor> tensors;
  for (const fs::path& folder : folders) {
    list_files(folder, tensors, unread);
    if (fs::exists(folder / kStatisticsFile))
      list_statistics(folder / kStatisticsFile, tensors, unread);
  }
  std::ranges::stable_sort(tensors, {}, [](const DumpedTensor& tensor) {
    return std::tuple(tensor.time, tensor.is_output, tensor.slot);
  });
  return tensors;
}

fs::path added_ir_folder(const fs::path& root) { return root / "graphs"; }

void add_ir_of_dump(KernelMap& map, const fs::path& root, int rank, Unread& unread) {
  for (const fs::path& folder :
       {added_ir_folder(root), root / fmt::format("rank_{}", rank) / "graphs"}) {
    if (!fs::is_directory(folder)) continue;
    for (const fs::path& file : ir_files_at(folder)) {
      try {
        map.add(file);
      } catch (const Error& error) {
        unread.add(error.what());
      }
    }
  }
}

}  // namespace numprobe
