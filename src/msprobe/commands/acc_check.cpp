#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/sheet_file.h"
#include "check/figures.h"
#include "msprobe/commands/commands.h"
#include "msprobe/commands/spelling.h"
#include "msprobe/dump/cases.h"
#include "msprobe/export/dump_config.h"

namespace numprobe::msprobe {
namespace {

constexpr std::string_view kResultStem = "accuracy_checking_result_";

struct ApiResult {
  std::string name;  // Such as "Functional.linear.0".
  const CaseResult* forward = nullptr;
  const CaseResult* backward = nullptr;
};

std::vector<ApiResult> results_by_api(const CheckReport& report) {
  std::map<std::tuple<int, int64_t, CallId>, std::pair<const Place*, const CaseResult*>> in_order;
  for (const CheckedCalls& group : report.groups) {
    for (const Place& place : group.places)
      in_order[{place.rank, place.step, place.call}] = {&place, &group.outcome};
  }
  std::vector<ApiResult> results;
  std::map<std::string, size_t> latest;
  for (const auto& [key, checked] : in_order) {
    const std::string& entry = checked.first->entry;
    const std::string name = entry.substr(0, entry.rfind('.'));
    if (entry.ends_with(".forward") || !latest.contains(name)) {
      latest[name] = results.size();
      results.push_back({name});
    }
    (entry.ends_with(".forward") ? results[latest[name]].forward : results[latest[name]].backward) =
        checked.second;
  }
  return results;
}

std::string status_of(const CaseResult* outcome) {
  if (outcome == nullptr) return " ";
  return outcome->flaw ? "error" : outcome->skipped.empty() ? "pass" : "SKIP";
}

std::string message_of(const CaseResult* outcome) {
  if (outcome == nullptr) return "";
  return outcome->flaw ? outcome->flaw->reason : outcome->skipped;
}

void add_details(SheetFile& file, const std::string& entry, const CaseResult& outcome) {
  const std::vector<ResultFigures> none(1);
  for (size_t i = 0;
       const ResultFigures& figures : outcome.figures.empty() ? none : outcome.figures) {
    const auto dtype = [](const std::string& name) {
      return Cell{name.empty() ? " " : "torch." + name};
    };
    std::vector<Cell> row{{fmt::format("{}.output.{}", entry, i++)},
                          dtype(figures.reference_dtype),
                          dtype(figures.dtype),
                          {figures.shape}};
    for (const double number : figures.numbers)
      row.push_back({fmt::format("{:.14f}", number), Cell::Kind::kNumber});
    row.resize(4 + kFigureTitles.size(), {" "});
    const bool is_sound = !figures.is_flawed && !outcome.figures.empty();
    row.push_back({is_sound ? "pass" : status_of(&outcome)});
    row.push_back({is_sound ? "" : message_of(&outcome)});
    file.add_row(row);
  }
}

void write_results(const CheckReport& report, const std::filesystem::path& folder,
                   const std::string& stamp, const Console& console) {
  const std::filesystem::path path =
      result_path(folder, fmt::format("{}{}.csv", kResultStem, stamp));
  const auto results = SheetFile::create_csv(
      path, {"API name", "Forward Test Success", "Backward Test Success", "Message"});
  std::vector<std::string> header{"API Name", "Bench Dtype", "DEVICE Dtype", "Shape"};
  header.insert(header.end(), kFigureTitles.begin(), kFigureTitles.end());
  header.insert(header.end(), {"Status", "Message"});
  const auto details = SheetFile::create_csv(
      folder / fmt::format("accuracy_checking_details_{}.csv", stamp), header);
  for (const auto& [name, forward, backward] : results_by_api(report)) {
    const std::string first = message_of(forward);
    results->add_row(std::vector<Cell>{{name},
                                       {status_of(forward)},
                                       {status_of(backward)},
                                       {first.empty() ? message_of(backward) : first}});
    if (forward != nullptr) add_details(*details, name + ".forward", *forward);
    if (backward != nullptr) add_details(*details, name + ".backward", *backward);
  }
  results->finish();
  details->finish();
  console.say(fmt::format("{}: {} of {} calls checked. {}", path.string(), report.checked,
                          report.calls, report.summary));
}

}  // namespace

void check_accuracy(const AccuracyRequest& request, const Console& console) {
  const DumpConfig config =
      request.config ? DumpConfig::read(request.config, R"({"task": "acc_check"})") : DumpConfig{};
  for (const std::string& warning : config.warnings) console.warn(warning);
  std::string stamp = time_stamp();
  CheckOptions options = request.options;
  options.output = request.output;
  if (request.resumed) {
    const std::string stem = request.resumed->stem().string();
    stamp = stem.substr(std::min(kResultStem.size(), stem.size()));
    options.output = std::filesystem::absolute(*request.resumed).parent_path();
    options.resume = true;
    if (!stem.starts_with(kResultStem))
      throw Error(
          fmt::format("-csv_path takes a file {}TIME.csv under its own name.", kResultStem));
  }
  options.journal = fmt::format("accuracy_checking_journal_{}.jsonl", stamp);
  options.with_figures = true;
  if (request.saves_error_data) {
    options.tensors =
        (config.error_data_path.empty() ? options.output
                                        : std::filesystem::path(config.error_data_path)) /
        ("ut_error_data" + stamp);
  }
  options.admits = [&](const Place& place) {
    if (place.entry.empty())
      throw Error(request.dump.string() +
                  " is no dump of msprobe's. Give a dump.json, or use `numprobe check`.");
    const std::string name = EntryName::parse(place.entry).name;
    return std::ranges::count(config.black_list, name) == 0 &&
           (config.white_list.empty() || std::ranges::count(config.white_list, name) > 0);
  };
  // So that there is a file to name if the check is interrupted.
  if (!request.resumed) write_results({}, options.output, stamp, {[](const std::string&) {}, {}});
  const CheckReport report = check_run(cases(), request.dump, options);
  for (const std::string& note : report.notes) console.warn(note);
  write_results(report, options.output, stamp, console);
}

}  // namespace numprobe::msprobe
