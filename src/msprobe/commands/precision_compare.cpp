#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>

#include "base/csv.h"
#include "base/error.h"
#include "base/sheet_file.h"
#include "import/statistics.h"
#include "msprobe/commands/commands.h"
#include "msprobe/commands/spelling.h"

namespace numprobe::msprobe {
namespace {

using DetailRow = std::map<std::string, std::string, std::less<>>;

struct Ratio {
  std::string_view figure;
  std::string_view title;
  std::string_view verdict_title;
  double most;
  bool is_error;  // And not only a warning.
};

constexpr std::array<Ratio, 5> kRatios{{
    {"小值域错误占比", "小值域错误比值", "小值域判定结果", 2, true},
    {"均方根误差", "均方根误差比值", "均方根误差判定结果", 2, true},
    {"相对误差最大值", "相对误差最大值比值", "相对误差最大值判定结果", 10, true},
    {"相对误差平均值", "相对误差平均值比值", "相对误差平均值判定结果", 2, true},
    {"误差均衡性", "误差均衡性比值", "误差均衡性判定结果", 2, false},
}};
// They belong to the standards that 8.x has for single APIs. Those that are figures are copied.
constexpr std::array<std::string_view, 14> kOtherTitles{
    "inf/nan错误率",  "inf/nan判定结果",     "相对误差错误率",          "相对误差判定结果",
    "绝对误差错误率", "绝对误差判定结果",    "二进制一致错误率",        "二进制一致错误率判定结果",
    "ULP误差平均值",  "ULP误差大于阈值占比", "ULP误差大于阈值占比比值", "ULP误差判定结果",
    "双千指标",       "双千指标判定结果"};

std::vector<DetailRow> read_details(const std::filesystem::path& path) {
  const std::vector<CsvRow> rows = read_csv(path);
  if (rows.empty() || std::ranges::count(rows[0], "API Name") == 0 ||
      std::ranges::count(rows[0], kRatios[1].figure) == 0) {
    throw Error(path.string() +
                " is no accuracy_checking_details file in UTF-8: its columns are missing.");
  }
  std::vector<DetailRow> details(rows.size() - 1);
  for (size_t i = 1; i < rows.size(); ++i) {
    for (size_t column = 0; column < std::min(rows[0].size(), rows[i].size()); ++column)
      details[i - 1][rows[0][column]] = rows[i][column];
  }
  return details;
}

double figure_in(const DetailRow& row, std::string_view title) {
  const auto found = row.find(title);
  return found == row.end() || found->second.empty() ? NAN
                                                     : std::strtod(found->second.c_str(), nullptr);
}

// Returns the row's verdict and its reason.
std::pair<std::string, std::string> add_ratios(DetailRow& own, const DetailRow& other,
                                               std::vector<Cell>& cells) {
  std::string verdict = "pass";
  std::string message;
  const double roundoff = info(dtype_spelled(own["DEVICE Dtype"])).roundoff;
  // A result within half a unit in the last place is as exact as any can be.
  const bool is_exact = figure_in(own, "ULP误差最大值") <= 0.5;
  for (const Ratio& ratio : kRatios) {
    const double mine = figure_in(own, ratio.figure);
    const double theirs = figure_in(other, ratio.figure);
    const double quotient = mine == theirs ? 1 : mine / theirs;
    const bool is_tiny = ratio.figure.starts_with("相对误差") && mine <= roundoff;
    const bool is_over =
        quotient > ratio.most && !is_exact && !is_tiny && (ratio.is_error || mine > 0.5);
    const std::string status = !is_over ? "pass" : ratio.is_error ? "error" : "warning";
    cells.insert(cells.end(), {Cell::of(quotient), {status}});
    if (!is_over) continue;
    if (verdict != "error") verdict = status;
    message += fmt::format("{} is {:.3g}, over {:g}. ", ratio.title, quotient, ratio.most);
  }
  if (figure_in(own, "inf/nan错误率") > figure_in(other, "inf/nan错误率"))
    return {"error", "It has more wrong NaN or Inf."};
  return {verdict, message};
}

}  // namespace

void compare_precision(const std::filesystem::path& target, const std::filesystem::path& golden,
                       const std::filesystem::path& output, const Console& console) {
  std::map<std::string, DetailRow> goldens;
  for (DetailRow& row : read_details(golden)) goldens[row["API Name"]] = row;
  std::vector<DetailRow> rows = read_details(target);
  const std::string stamp = time_stamp();
  std::vector<std::string> header{"API Name"};
  for (const Ratio& ratio : kRatios)
    header.insert(header.end(), {std::string(ratio.title), std::string(ratio.verdict_title)});
  header.insert(header.end(), kOtherTitles.begin(), kOtherTitles.end());
  header.insert(header.end(), {"比对结果", "比对算法", "Message"});
  const auto details = SheetFile::create_csv(
      result_path(output, fmt::format("api_precision_compare_details_{}.csv", stamp)), header);
  std::vector<std::vector<Cell>> summary;
  std::map<std::string, size_t> places;
  for (DetailRow& row : rows) {
    const std::string name = row["API Name"];
    std::vector<Cell> cells{{name}};
    const bool has_both = !std::isnan(figure_in(row, kRatios[1].figure) +
                                      figure_in(goldens[name], kRatios[1].figure));
    const auto [verdict, message] =
        has_both ? add_ratios(row, goldens[name], cells)
                 : std::pair<std::string, std::string>("SKIP", "A file has no figures for it.");
    cells.resize(1 + 2 * kRatios.size(), {" "});
    for (const std::string_view title : kOtherTitles) cells.push_back({row[std::string(title)]});
    cells.insert(cells.end(), {{verdict}, {"标杆比对法"}, {message}});
    details->add_row(cells);
    const size_t backward = name.find(".backward");
    const std::string api = name.substr(0, std::min(backward, name.find(".forward")));
    if (places.try_emplace(api, summary.size()).second)
      summary.push_back({{api}, {" "}, {" "}, {""}});
    std::vector<Cell>& line = summary[places[api]];
    constexpr std::string_view kRising = "  pass SKIP warning error";
    std::string& worst = line[backward == std::string::npos ? 1 : 2].text;
    if (kRising.find(verdict) > kRising.find(worst)) worst = verdict;
    line[3].text += message;
  }
  details->finish();
  const std::filesystem::path path =
      output / fmt::format("api_precision_compare_result_{}.csv", stamp);
  const auto results = SheetFile::create_csv(
      path, {"API Name", "Forward Test Success", "Backward Test Success", "Message"});
  for (const std::vector<Cell>& line : summary) results->add_row(line);
  results->finish();
  const auto errors = std::ranges::count_if(
      summary, [](const auto& line) { return line[1].text == "error" || line[2].text == "error"; });
  console.say(fmt::format("{}: {} APIs, {} with an error", path.string(), summary.size(), errors));
}

}  // namespace numprobe::msprobe
