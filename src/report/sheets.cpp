#include <algorithm>

#include "report/sheets.h"

namespace numprobe {
namespace {

Cell integer(int64_t number) { return {std::to_string(number), Cell::Kind::kNumber}; }

bool is_culprit(const Place& place, const Comparison& comparison) {
  return std::ranges::any_of(comparison.culprits, [&](const Finding& culprit) {
    const Place& blamed = culprit.place;
    return blamed.step == place.step && blamed.rank == place.rank && blamed.call == place.call &&
           blamed.parameter == place.parameter;
  });
}

void write_row(SheetFile& file, const GradientRow& row, bool is_transposed) {
  std::vector<Cell> cells{
      integer(row.step), integer(row.rank), {row.golden}, {row.target}, Cell::of(is_transposed)};
  for (const std::optional<double> number :
       {row.distance, row.relative, row.cosine, row.sign_agreement})
    cells.push_back(number ? Cell::of(*number) : Cell{});
  file.add_row(cells);
}

void write_rows(const auto& comparison, SheetFile& file) {
  file.begin_sheet("parameters", {"step", "rank", "golden", "target", "transposed", "distance",
                                  "relative", "cosine", "sign_agreement"});
  if constexpr (requires { comparison.course; }) {
    for (const GradientRow& row : comparison.parameters) write_row(file, row, false);
  } else if constexpr (requires { comparison.parameters; }) {
    for (const WeightRow& row : comparison.parameters)
      write_row(file, {row, 0, 0, {}}, row.is_transposed);
  }
}

void write_rows(const RunComparison& comparison, SheetFile& file) {
  const std::vector<std::string> header{"step",
                                        "rank",
                                        "call",
                                        "phase",
                                        "module",
                                        "op",
                                        "parameter",
                                        "source",
                                        "entry",
                                        "slot",
                                        "culprit",
                                        "identical",
                                        "non_finite_differs",
                                        "error_in",
                                        "error_out",
                                        "error_limit",
                                        "cosine",
                                        "distance",
                                        "max_absolute_error",
                                        "max_relative_error",
                                        "within_thousandth",
                                        "within_five_thousandths"};
  file.begin_sheet("calls", header);
  for (const MeasuredCall& call : comparison.calls) {
    const Place& place = call.place;
    std::vector<Cell> cells{integer(place.step),
                            integer(place.rank),
                            integer(place.call),
                            {std::string(to_string(place.phase))},
                            {place.module},
                            {place.op},
                            {place.parameter},
                            {place.source.brief()},
                            {place.entry},
                            {call.slot},
                            Cell::of(is_culprit(place, comparison)),
                            Cell::of(call.measure.state == Measure::State::kIdentical),
                            Cell::of(call.measure.specials_differ),
                            Cell::of(call.error_in),
                            Cell::of(call.measure.relative()),
                            Cell::of(call.error_limit)};
    if (const Rare<Difference>& exact = call.measure.exact) {
      for (const double number :
           {exact->cosine, exact->distance, exact->max_absolute, exact->max_relative,
            exact->within_thousandth, exact->within_five_thousandths}) {
        cells.push_back(Cell::of(number));
      }
    }
    cells.resize(header.size());
    file.add_row(cells);
  }
}

}  // namespace

void write_sheet(const AnyComparison& result, const std::filesystem::path& path,
                 SheetFile::Format format) {
  const std::unique_ptr<SheetFile> file = SheetFile::create(path, format);
  std::visit([&](const auto& own) { write_rows(own, *file); }, result.own);
  file->finish();
}

void set_listing(AnyComparison& result, bool lists_all) {
  if (auto* checkpoints = std::get_if<CheckpointComparison>(&result.own))
    checkpoints->lists_all = lists_all;
  if (lists_all) return;
  if (auto* runs = std::get_if<RunComparison>(&result.own)) runs->calls.clear();
  if (auto* trainings = std::get_if<TrainingComparison>(&result.own)) trainings->parameters.clear();
}

}  // namespace numprobe
