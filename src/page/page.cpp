#include "page/page.h"

#include <libdeflate.h>

#include <fstream>
#include <set>

#include "page/page_json.h"
#include "page/web_files.h"
#include "report/json.h"
#include "report/listing.h"
#include "report/sheets.h"
#include "report/terminal.h"

namespace numprobe {
namespace {

// Deflated, and then in Base64, in which no text of the user's can end the script element.
std::string packed(std::string_view json) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const std::unique_ptr<libdeflate_compressor, void (*)(libdeflate_compressor*)> compressor(
      libdeflate_alloc_compressor(6), libdeflate_free_compressor);
  std::vector<uint8_t> bytes(libdeflate_zlib_compress_bound(compressor.get(), json.size()));
  bytes.resize(libdeflate_zlib_compress(compressor.get(), json.data(), json.size(), bytes.data(),
                                        bytes.size()));
  std::string text;
  uint32_t bits = 0;
  int held = 0;
  for (const uint8_t byte : bytes) {
    bits = bits << 8 | byte;
    for (held += 8; held >= 6; held -= 6) text += kDigits[bits >> (held - 6) & 63];
  }
  if (held > 0) text += kDigits[bits << (6 - held) & 63];
  return text;
}

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : valid_utf8(text))
    letter == '<' ? safe += "&lt;" : letter == '&' ? safe += "&amp;" : safe += letter;
  return safe;
}

std::string buckets_json(const StepBuckets& buckets) {
  std::vector<std::string> points;
  for (const auto& [step, range] : buckets.ranges()) {
    points.push_back(fmt::format("[{},{},{},{:d}]", step, json_number(range.low, 3),
                                 json_number(range.high, 3), range.is_marked));
  }
  return json_list(points);
}

// The lines around it, if this machine has the file as it was.
std::string surroundings_of(const Finding* culprit) {
  constexpr uint32_t kAround = 3;
  std::error_code ignored;
  if (culprit == nullptr || culprit->place.source.code.empty() ||
      !std::filesystem::is_regular_file(culprit->place.source.file, ignored))
    return "null";
  const Source& source = culprit->place.source;
  std::ifstream file(source.file);
  std::vector<std::string> lines;
  bool is_same = false;
  std::string line;
  for (uint32_t number = 1; number <= source.line + kAround && std::getline(file, line); ++number) {
    if (number + kAround >= source.line)
      lines.push_back(fmt::format("[{},{}]", number, json_string(line.substr(0, 400))));
    if (number == source.line) is_same = line.find(source.code) != std::string::npos;
  }
  return is_same ? json_list(lines) : "null";
}

std::string token_map_json(const TokenReport::Map& map) {
  std::vector<std::string> columns;
  columns.reserve(map.columns.size());
  for (const TokenPlace& token : map.columns)
    columns.push_back(fmt::format("[{},{}]", token.sequence, token.position));
  std::vector<std::string> rows;
  for (size_t row = 0; row < map.modules.size(); ++row) {
    std::vector<std::string> errors;
    for (const float error : map.errors[row])
      errors.push_back(error < 0 ? "null" : json_number(error, 2));
    rows.push_back(fmt::format("[{},{}]", json_string(map.modules[row]), json_list(errors)));
  }
  return fmt::format(R"({{"columns":{},"rows":{}}})", json_list(columns), json_list(rows));
}

std::string render(std::string_view command, const std::string& result, const std::string& text,
                   const PageParts& parts, const Finding* culprit,
                   const TokenReport::Map& tokens = {}) {
  std::vector<std::string_view> views;
  views.reserve(parts.views.size());
  for (const auto& [priority, view] : parts.views) views.push_back(view.json);
  std::vector<std::string> grid;
  grid.reserve(parts.grid.size());
  for (const auto& [rank, buckets] : parts.grid)
    grid.push_back(fmt::format("[{},{}]", rank, buckets_json(buckets)));
  std::vector<std::string> curves;
  curves.reserve(parts.curves.size());
  for (const auto& [key, buckets] : parts.curves)
    curves.push_back(fmt::format("[{},{},{}]", json_string(to_string(key.first)),
                                 json_string(key.second), buckets_json(buckets)));
  const std::string data = fmt::format(
      R"({{"command":"{}","result":{},"text":{},"lines":{},"stepViews":{},"gridTitle":{},"grid":{},"curves":{},"lacksCurves":{},"tokenMap":{}}})",
      command, result, json_string(text), surroundings_of(culprit), json_list(views),
      json_string(parts.grid_title), json_list(grid), json_list(curves), parts.lacks_curves,
      token_map_json(tokens));
  return fmt::format(fmt::runtime(kPageHtml),
                     fmt::arg("title", escaped(text.substr(0, text.find('\n')))),
                     fmt::arg("text", escaped(text)), fmt::arg("style", kPageStyle),
                     fmt::arg("script", kPageScript), fmt::arg("data", packed(data)));
}

bool has_non_finite(const Step& step, const Slot& slot) {
  const Summary* summary = step.statistics_of(slot.value);
  return summary != nullptr && summary->nans + summary->positive_infs > 0;
}

// Victims are the calls whose results hold NaN or Inf.
std::vector<CallStatus> statuses_by_nan(const Step& step) {
  std::vector<CallStatus> statuses(step.calls.size());
  for (CallId id = 1; id < step.call_end(); ++id) {
    for (const Slot& slot : step.calls[id].outputs) {
      if (step.statistics_of(slot.value) != nullptr)
        statuses[id] = std::max(
            statuses[id], has_non_finite(step, slot) ? CallStatus::kVictim : CallStatus::kClean);
    }
  }
  return statuses;
}

// The steps of `places` get views, or else the run's first.
template <typename Judge>
PageParts parts_of(const Run& run, std::vector<Place> places, const Judge& judge) {
  constexpr int64_t kMostCells = 2048;
  PageParts parts;
  if (places.empty() && run.first().has_steps()) {
    places.emplace_back().step = run.first().steps()[0];
    places[0].rank = run.first().process().rank;
  }
  std::set<std::pair<int64_t, int>> seen;
  size_t calls = 0;
  for (const Place& place : places) {
    if (seen.size() == 6 || !seen.emplace(place.step, place.rank).second) continue;
    const Step step = run.load(place.rank, place.step);
    calls += step.calls.size();
    if (calls > kMostPageCalls && !parts.views.empty()) break;
    parts.views[{false, std::ssize(seen), 0, 0, 0}] = view_of_step(step, judge(step));
  }
  // The steps just before the first place are those that matter.
  const std::vector<int64_t> steps = run.steps();
  const int64_t wanted = std::max<int64_t>(kMostCells / std::ssize(run.traces()), 1);
  const int64_t focus =
      places.empty() ? 0 : std::ranges::lower_bound(steps, places[0].step) - steps.begin();
  const int64_t first = std::max<int64_t>(focus - wanted * 3 / 4, 0);
  parts.grid_title = "The largest magnitude in any tensor";
  for (int64_t i = first; i < std::min(first + wanted, std::ssize(steps)); ++i) {
    for (const auto& [rank, trace] : run.traces()) {
      const int64_t number = steps[static_cast<size_t>(i)];
      const Step step = trace.has_step(number) ? trace.load(number) : Step{};
      for (const Value& value : step.values) {
        if (value.summary && is_inexact(value.dtype))
          parts.grid[rank].add(number, value.summary->peak(),
                               value.summary->nans + value.summary->positive_infs > 0);
      }
    }
  }
  return parts;
}

void mark(const Step& step, const Place& place, CallStatus status,
          std::vector<CallStatus>& statuses) {
  if (place.step == step.number && place.rank == step.rank && place.call != 0 &&
      place.call < step.call_end())
    statuses[place.call] = status;
}

}  // namespace

std::string to_html(const AnyComparison& result, const PageParts& parts) {
  AnyComparison brief = result;
  set_listing(brief, false);
  const std::vector<Finding>& culprits = result.common().culprits;
  const std::string text = to_text(brief);
  TokenReport::Map map;
  // The map shows what the list of each token's error would.
  if (auto* runs = std::get_if<RunComparison>(&brief.own); runs != nullptr && runs->tokens) {
    runs->tokens->outputs.clear();
    map = std::move(runs->tokens->map);
  }
  return render("compare", to_json(brief), text, parts,
                culprits.empty() ? nullptr : culprits.data(), map);
}

std::string to_html(const Health& result, const PageParts& parts) {
  return render("monitor", to_json(result), to_text(result), parts, nullptr);
}

std::string to_html(const NanSearch& result, const PageParts& given) {
  std::vector<Place> places;
  places.reserve(result.chain.size());
  for (const ChainLink& link : result.chain) places.push_back(link.place);
  const PageParts parts =
      parts_of(given.reader.open(result.run, {}), places, [&](const Step& step) {
        std::vector<CallStatus> statuses = statuses_by_nan(step);
        if (result.culprit) mark(step, result.culprit->place, CallStatus::kGuilty, statuses);
        return statuses;
      });
  return render("nan", to_json(result), to_text(result), parts,
                result.culprit ? &*result.culprit : nullptr);
}

std::string to_html(const CheckReport& result, const PageParts& given) {
  std::vector<Place> places;
  places.reserve(result.culprits.size());
  for (const Finding& culprit : result.culprits) places.push_back(culprit.place);
  if (places.empty() && !result.groups.empty()) places.push_back(result.groups[0].places[0]);
  const PageParts parts =
      parts_of(given.reader.open(result.run, {}), places, [&](const Step& step) {
        using enum CallStatus;
        std::vector<CallStatus> statuses(step.calls.size());
        for (const auto& [equals, outcome, is_heavy] : result.groups) {
          for (const Place& place : equals)
            mark(step, place,
                 !outcome.skipped.empty() ? kNotCompared
                 : outcome.flaw           ? kGuilty
                                          : kClean,
                 statuses);
        }
        return statuses;
      });
  return render("check", to_json(result), to_text(result), parts,
                result.culprits.empty() ? nullptr : result.culprits.data());
}

std::string to_html(const Sensitivity& result, const PageParts& /*parts*/) {
  const PageParts parts = parts_of(
      Run(result.run), result.culprit ? std::vector{result.culprit->place} : std::vector<Place>{},
      [&](const Step& step) {
        std::vector<CallStatus> statuses(step.calls.size());
        for (const SensitiveCall& one : result.ranking)
          mark(step, one.place, one.above > 0 ? CallStatus::kGuilty : CallStatus::kClean, statuses);
        return statuses;
      });
  return render("sensitivity", to_json(result), to_text(result), parts,
                result.culprit ? &*result.culprit : nullptr);
}

std::string run_to_html(const Run& run, const Step* step) {
  std::vector<Place> places(step != nullptr ? 1 : 0);
  for (Place& place : places)
    std::tie(place.step, place.rank) = std::pair(step->number, step->rank);
  return render("show", run_to_json(run, nullptr, {}), describe_run(run, step),
                parts_of(run, places, statuses_by_nan), nullptr);
}

std::string failure_html(std::string_view verdict, std::string_view message) {
  return render("", failure_json(verdict, message), std::string(message), {}, nullptr);
}

}  // namespace numprobe
