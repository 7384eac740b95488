// Compares what SingleSave wrote: data/TAG/stepS/rankR/[micro_stepM/]TAG[.KEY].npy.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/sheet_file.h"
#include "import/stored_tensor.h"
#include "kernels/row_major_reader.h"
#include "msprobe/commands/commands.h"
#include "msprobe/commands/spelling.h"

namespace numprobe::msprobe {
namespace {

namespace fs = std::filesystem;

// The step, the rank, the micro-step, and the position in a list or the key in a dict.
using SavedPlace = std::tuple<int64_t, int64_t, int64_t, int64_t, std::string>;
using SavedFiles = std::map<std::string, std::map<SavedPlace, fs::path>>;  // By tag.

SavedFiles saved_files(const fs::path& root) {
  const fs::path data = root / "data";
  if (!fs::is_directory(data))
    throw Error(
        fmt::format("{} has no folder 'data', so SingleSave did not write it.", root.string()));
  SavedFiles files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(data)) {
    const fs::path relative = entry.path().lexically_relative(data);
    const std::vector<std::string> parts(relative.begin(), relative.end());
    if (relative.extension() != ".npy" || parts.size() < 4) continue;
    const auto step = number_after("step", parts[1]);
    const auto rank = number_after("rank", parts[2]);
    if (!step || !rank) continue;
    const std::string stem = relative.stem();
    const std::string key = stem.substr(std::min(parts[0].size() + 1, stem.size()));
    const auto position = number_after("", key);
    files[parts[0]][{*step, *rank, number_after("micro_step", parts[3]).value_or(0),
                     position.value_or(0), position ? "" : key}] = entry.path();
  }
  return files;
}

// Tensors of other shapes meet in the corner that both have, or else flat.
std::array<std::vector<double>, 2> common_numbers(TensorView first, TensorView second) {
  Dims& shape = first.layout.shape;
  if (shape.size() == second.layout.shape.size()) {
    for (size_t axis = 0; axis < shape.size(); ++axis)
      shape[axis] = std::min(shape[axis], second.layout.shape[axis]);
    second.layout.shape = shape;
  }
  first = as_real(first);
  second = as_real(second);
  const int64_t count =
      std::min(element_count(first.layout.shape), element_count(second.layout.shape));
  if (count == 0) return {};
  return {read_numbers(first, 0, count), read_numbers(second, 0, count)};
}

void add_saved_figures(const TensorView& first, const TensorView& second, std::vector<Cell>& row) {
  const auto [ours, theirs] = common_numbers(first, second);
  std::optional<size_t> mismatch;
  double equal = 0;
  double absolute = 0;
  double relative = 0;
  double within_thousandth = 0;
  double within_hundredth = 0;
  const auto raise = [](double& largest, double value) {
    if (!std::isnan(largest) && !(value <= largest)) largest = value;
  };
  for (size_t i = 0; i < ours.size(); ++i) {
    const bool is_equal = ours[i] == theirs[i];
    const double error = is_equal ? 0 : std::abs(ours[i] - theirs[i]);
    const double share = is_equal ? 0 : error / std::max(std::abs(ours[i]), std::abs(theirs[i]));
    if (!is_equal && !mismatch) mismatch = i;
    equal += is_equal ? 1 : 0;
    within_thousandth += share <= 0.001 ? 1 : 0;
    within_hundredth += share <= 0.01 ? 1 : 0;
    raise(absolute, error);
    raise(relative, share);
  }
  const auto percent = [all = static_cast<double>(ours.size())](double count) {
    return Cell::of(all == 0 ? 100 : count / all * 100);
  };
  row.insert(row.end(),
             {percent(equal), mismatch ? Cell::of(static_cast<double>(*mismatch)) : Cell{},
              Cell::of(absolute), Cell::of(relative), percent(within_thousandth),
              percent(within_hundredth)});
}

std::vector<Cell> saved_row(const SavedPlace& place, const fs::path& first,
                            const fs::path& second) {
  const auto& [step, rank, micro_step, position, key] = place;
  std::vector<Cell> row;
  for (const int64_t number : {step, rank, micro_step, position})
    row.push_back({std::to_string(number), Cell::Kind::kNumber});
  if (!key.empty()) row.back() = {key};
  const StoredTensor ours = read_npy(first);
  const StoredTensor theirs = read_npy(second);
  for (const StoredTensor* tensor : {&ours, &theirs})
    row.push_back({fmt::format("[{}]", fmt::join(tensor->view.layout.shape, ", "))});
  add_saved_figures(ours.view, theirs.view, row);
  return row;
}

}  // namespace

void compare_saved(const fs::path& first, const fs::path& second, const fs::path& output,
                   const Console& console) {
  SavedFiles ours = saved_files(first);
  SavedFiles theirs = saved_files(second);
  for (const auto& [tag, files] : theirs) ours[tag];
  for (const auto& [tag, files] : ours) {
    const fs::path path = result_path(output, tag + ".xlsx");
    const auto sheet = SheetFile::create(path, SheetFile::Format::kXlsx);
    sheet->begin_sheet("Sheet1",
                       {"step", "rank", "micro_step", "id", "shape1", "shape2", "相同元素百分比(%)",
                        "首个不匹配元素索引", "最大绝对误差", "最大相对误差",
                        "误差在千分之一内元素占比(%)", "误差在百分之一内元素占比(%)"});
    const auto& others = theirs[tag];
    size_t pairs = 0;
    for (const auto& [place, file] : files) {
      if (!others.contains(place)) continue;
      sheet->add_row(saved_row(place, file, others.at(place)));
      ++pairs;
    }
    sheet->finish();
    console.say("Wrote " + path.string());
    if (const size_t lone = files.size() + others.size() - 2 * pairs; lone > 0)
      console.warn(fmt::format("Tensors of '{}' that only one side saved: {}.", tag, lone));
  }
}

}  // namespace numprobe::msprobe
