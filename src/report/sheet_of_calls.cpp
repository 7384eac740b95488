#include <algorithm>

#include "report/sheet_file.h"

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

void write_parameter_rows(const Comparison& comparison, SheetFile& file) {
  file.begin_sheet("parameters", {"step", "rank", "golden", "target", "transposed", "distance",
                                  "relative", "cosine", "sign_agreement"});
  for (const ParameterComparison& row : comparison.parameters) {
    std::vector<Cell> cells{integer(row.step),
                            integer(row.rank),
                            {row.golden},
                            {row.target},
                            Cell::of(row.is_transposed)};
    for (const std::optional<double> number :
         {row.distance, row.relative, row.cosine, row.sign_agreement})
      cells.push_back(number ? Cell::of(*number) : Cell{});
    file.add_row(cells);
  }
  file.finish();
}

void write_calls(const Comparison& comparison, SheetFile& file) {
  if (comparison.subject != Comparison::Subject::kRecordings)
    return write_parameter_rows(comparison, file);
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
    if (const std::optional<Difference>& exact = call.measure.exact) {
      for (const double number :
           {exact->cosine, exact->distance, exact->max_absolute, exact->max_relative,
            exact->within_thousandth, exact->within_five_thousandths}) {
        cells.push_back(Cell::of(number));
      }
    }
    cells.resize(header.size());
    file.add_row(cells);
  }
  file.finish();
}

}  // namespace

void hand_over_calls(Comparison& result, bool keeps_them,
                     const std::optional<std::filesystem::path>& csv,
                     const std::optional<std::filesystem::path>& xlsx) {
  using enum SheetFile::Format;
  if (csv) write_calls(result, *SheetFile::create(*csv, kCsv));
  if (xlsx) write_calls(result, *SheetFile::create(*xlsx, kXlsx));
  result.lists_all = keeps_them;
  if (keeps_them) return;
  result.calls.clear();
  if (result.subject == Comparison::Subject::kTrainings) result.parameters.clear();
}

}  // namespace numprobe
