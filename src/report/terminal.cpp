#include "report/terminal.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <ranges>

#include "base/text.h"

namespace numprobe {
namespace {

constexpr size_t kMostOthers = 4;
constexpr size_t kMostFollowedOthers = 9;
constexpr size_t kMostNotes = 6;

std::string headline(std::string_view verdict, std::string_view summary) {
  std::string word(verdict);
  std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::toupper(c); });
  return fmt::format("{}: {}", word, summary);
}

std::string error_text(double error) {
  if (error == 0) return "0";
  return std::isfinite(error) ? fmt::format("{:.1e}", error) : "any";
}

std::string when(const Place& place) {
  return fmt::format(
      "{}{}{}, step {}, rank {}", to_string(place.phase), place.recomputed ? " (recomputed)" : "",
      place.node.empty() || place.phase != Phase::kBackward ? "" : fmt::format(" ({})", place.node),
      place.step, place.rank);
}

// Relative to the working directory or to the installed packages, if the file lies below one.
std::string source_text(const Source& source) {
  constexpr std::string_view kPackages = "-packages/";
  std::error_code ignored;
  const std::string here = std::filesystem::current_path(ignored).string() + '/';
  std::string_view file = source.file;
  if (const size_t at = file.rfind(kPackages); at != std::string_view::npos) {
    file.remove_prefix(at + kPackages.size());
  } else if (here.size() > 2 && file.starts_with(here)) {
    file.remove_prefix(here.size());
  }
  return file.empty() ? "" : fmt::format("{}:{}", file, source.line);
}

std::string exact_text(const Difference& exact) {
  return fmt::format(
      "cosine {:.6f}, distance {:.3g}, max absolute error {:.3g}, max relative error {:.3g}, "
      "{:.1f}% within 0.1%, {:.1f}% within 0.5%",
      exact.cosine, exact.distance, exact.max_absolute, exact.max_relative,
      100 * exact.within_thousandth, 100 * exact.within_five_thousandths);
}

void write_place(Sheet& sheet, const Place& place) {
  sheet.row("Module", !place.module.empty() ? place.module
                      : place.entry.empty() ? "(the root model, or outside any module)"
                                            : "(not named in the dump)");
  sheet.row("Parameter", place.parameter);
  sheet.row("Operator", place.op);
  if (place.phase != Phase::kBackward) sheet.unbroken_row("Node", place.node);
  sheet.unbroken_row("Entry", place.entry);
  sheet.unbroken_row("Source", source_text(place.source));
  sheet.unbroken_row("", place.source.code);
  sheet.row("When", when(place));
}

void write_reason(Sheet& sheet, const Finding& culprit) {
  if (culprit.token)
    sheet.row("Token",
              fmt::format("sequence {}, position {}, counted in the golden run without padding",
                          culprit.token->sequence, culprit.token->position));
  sheet.row("Why", culprit.reason);
  if (culprit.error_out) {
    const std::string out = error_text(*culprit.error_out);
    sheet.row("Error",
              fmt::format("{} (relative){}",
                          culprit.error_in ? fmt::format("{} in its inputs, {} in its result",
                                                         error_text(*culprit.error_in), out)
                                           : out,
                          culprit.error_limit
                              ? "; rounding explains up to " + error_text(*culprit.error_limit)
                              : ""));
  }
  if (culprit.exact) sheet.row("Exactly", exact_text(*culprit.exact));
  std::string reach = culprit.victims > 0 ? fmt::format("The error passes on to {}. ",
                                                        counted(culprit.victims, "later call"))
                                          : "";
  if (culprit.repeats > 0)
    reach += fmt::format("The same {}shows in {} more.",
                         culprit.cause == Cause::kSensitive ? "" : "fault ",
                         counted(culprit.repeats, "call"));
  sheet.row("Reach", reach.substr(0, reach.find_last_not_of(' ') + 1));
  sheet.line();
}

void write_culprit(Sheet& sheet, const Finding& culprit) {
  write_place(sheet, culprit.place);
  write_reason(sheet, culprit);
}

void write_headline(Sheet& sheet, const auto& result) {
  sheet.line(headline(to_string(result.verdict), result.summary));
  sheet.line();
}

void write_culprits(Sheet& sheet, const std::vector<Finding>& culprits, int64_t more,
                    size_t most_others = kMostOthers) {
  if (!culprits.empty()) write_culprit(sheet, culprits.front());
  const size_t shown = std::min(culprits.size(), most_others + 1);
  for (size_t i = 1; i < shown; ++i) {
    const Finding& other = culprits[i];
    const bool is_of_parameter = other.cause == Cause::kWeight || other.cause == Cause::kReplicas;
    sheet.unbroken_row(i == 1 ? "Also" : "",
                       fmt::format("{}. {} (cause: {}; {})", i + 1,
                                   is_of_parameter ? other.place.parameter : describe(other.place),
                                   to_string(other.cause),
                                   is_of_parameter || other.place.source.file.empty()
                                       ? when(other.place)
                                       : other.place.source.brief() + ", " + when(other.place)));
  }
  const int64_t rest = std::ssize(culprits) - static_cast<int64_t>(shown) + more;
  if (rest > 0) sheet.row("", fmt::format("and {} more; --json lists them", grouped(rest)));
}

std::string coverage_text(const Coverage& coverage) {
  const int64_t calls = coverage.compared + coverage.at_boundary + coverage.not_compared;
  std::string text =
      fmt::format("{} of {} in {} and {}", grouped(coverage.compared), counted(calls, "call"),
                  counted(coverage.steps, "step"), counted(coverage.ranks, "rank"));
  if (coverage.at_boundary > 0)
    text += fmt::format("; {} more through later results that depend on them",
                        grouped(coverage.at_boundary));
  text += coverage.exactly > 0
              ? fmt::format(". {} of {} were kept whole and compared element by element.",
                            grouped(coverage.exactly), counted(coverage.values, "tensor"))
              : ".";
  if (coverage.not_compared + coverage.golden_not_compared > 0) {
    text +=
        fmt::format(" Not compared: {} of the target, {} of the golden run.",
                    counted(coverage.not_compared, "call"), grouped(coverage.golden_not_compared));
  }
  return text;
}

void write_closing(Sheet& sheet, const std::vector<std::string>& notes,
                   const std::vector<std::string>& advice) {
  for (size_t i = 0; i < std::min(notes.size(), kMostNotes); ++i) sheet.row("Note", notes[i]);
  if (notes.size() > kMostNotes)
    sheet.row("Note", fmt::format("and {} more; --json lists them", notes.size() - kMostNotes));
  for (const std::string& line : advice)
    sheet.unbroken_row(&line == advice.data() ? "Next" : "", line);
}

void write_calls(Sheet& sheet, const std::vector<MeasuredCall>& calls) {
  sheet.line("step rank   call phase      error in  error out    limit     cosine  value");
  for (const MeasuredCall& call : calls) {
    const Place& place = call.place;
    const Measure& measure = call.measure;
    sheet.line(fmt::format(
        "{:>4} {:>4} {:>6} {:<9} {:>9} {:>10} {:>8} {:>10}  {} {}", place.step, place.rank,
        place.call, to_string(place.phase), error_text(call.error_in),
        measure.specials_differ ? "NaN/Inf" : error_text(measure.relative()),
        error_text(call.error_limit),
        measure.exact ? fmt::format("{:.6f}", measure.exact->cosine) : "-",
        place.parameter.empty() ? describe(place) : place.op + " " + place.parameter, call.slot));
  }
  sheet.line();
}

void write_configuration(Sheet& sheet, const std::vector<SettingPair>& configuration,
                         bool lists_all = false) {
  size_t shown = 0;
  for (const SettingPair& pair : configuration) {
    if (!lists_all && (!pair.may_explain || ++shown > kMostNotes)) continue;
    const bool has_two_names = pair.golden && pair.target && pair.golden_key != pair.target_key;
    sheet.unbroken_row(
        shown == 1 ? "Setup" : "",
        fmt::format("{} {}{}: {:.120} in the target, {:.120} in the golden run", pair.section,
                    pair.key(), has_two_names ? fmt::format(" ({})", pair.golden_key) : "",
                    pair.target.value_or("not set"), pair.golden.value_or("not set")));
  }
  if (shown > kMostNotes)
    sheet.row("", fmt::format("and {} more; --json lists them", shown - kMostNotes));
}

std::string figure(std::optional<double> number) {
  return number ? fmt::format("{:.6g}", *number) : "-";
}

constexpr std::string_view kRowHeading = "    distance    relative      cosine  parameter";

std::string row_text(const TensorRow& row) {
  return fmt::format(
      "{:>12}{:>12}{:>12}  {}{}", figure(row.distance), figure(row.relative), figure(row.cosine),
      row.target.empty() ? "(none)" : row.target,
      row.golden == row.target ? "" : " = " + (row.golden.empty() ? "(none)" : row.golden));
}

// The headline, and the parameters that are to blame.
void write_parameters(Sheet& sheet, const Comparison& result, bool has_steps) {
  write_headline(sheet, result);
  if (result.culprits.empty()) return;
  sheet.row("Parameter", result.culprits[0].place.parameter);
  if (has_steps) sheet.row("When", when(result.culprits[0].place));
  write_reason(sheet, result.culprits[0]);
  const size_t shown = std::min(result.culprits.size(), kMostOthers + 1);
  for (size_t i = 1; i < shown; ++i) {
    const Finding& other = result.culprits[i];
    sheet.unbroken_row(i == 1 ? "Also" : "",
                       fmt::format("{}. {} ({})", i + 1, other.place.parameter,
                                   other.error_out ? error_text(*other.error_out)
                                                   : std::string(to_string(other.cause))));
  }
  const int64_t rest = static_cast<int64_t>(result.culprits.size() - shown) + result.more_culprits;
  if (rest > 0) sheet.row("", fmt::format("and {} more; --calls lists all", grouped(rest)));
}

void write_count(Sheet& sheet, const Coverage& coverage, std::string_view noun,
                 std::string_view how = "") {
  const int64_t missed = coverage.not_compared + coverage.golden_not_compared;
  sheet.row("Compared", fmt::format("{}{}{}", counted(coverage.compared, noun), how,
                                    missed > 0 ? fmt::format("; {} not.", grouped(missed)) : "."));
}

void write_body(Sheet& sheet, const TrainingComparison& result) {
  if (!result.parameters.empty()) sheet.line(fmt::format("step rank       signs{}", kRowHeading));
  for (const GradientRow& row : result.parameters)
    sheet.line(fmt::format("{:>4} {:>4}{:>12}{}", row.step, row.rank, figure(row.sign_agreement),
                           row_text(row)));
  if (!result.parameters.empty()) sheet.line();
  write_parameters(sheet, result, true);
  write_configuration(sheet, result.configuration);
  write_count(sheet, result.coverage, "tensor",
              fmt::format(" in {}", counted(result.coverage.steps, "step")));
}

void write_body(Sheet& sheet, const CheckpointComparison& result) {
  if (result.lists_all) {
    sheet.line(kRowHeading);
    for (const WeightRow& row : result.parameters) sheet.line(row_text(row));
    sheet.line();
  }
  write_parameters(sheet, result, false);
  write_count(sheet, result.coverage, "tensor");
}

void write_body(Sheet& sheet, const ConfigurationComparison& result) {
  write_headline(sheet, result);
  write_configuration(sheet, result.configuration, true);
  write_count(sheet, result.coverage, "setting");
}

void write_tokens(Sheet& sheet, const TokenReport& tokens) {
  if (!tokens.outputs.empty()) {
    using Output = TokenReport::OutputError;
    std::vector<Output> outputs = tokens.outputs;
    const auto median = outputs.begin() + std::ssize(outputs) / 2;
    std::ranges::nth_element(outputs, median, {}, &Output::error);
    const Output& worst = *std::ranges::max_element(tokens.outputs, {}, &Output::error);
    sheet.row("Logits",
              fmt::format("relative error of {}: median {}, largest {} at sequence {}, position "
                          "{}; --json lists each",
                          counted(std::ssize(outputs), "token"), error_text(median->error),
                          error_text(worst.error), worst.token.sequence, worst.token.position));
  }
  sheet.row(
      "Tokens",
      fmt::format(
          "{} in {}, compared at {} boundaries of modules{}{}.", grouped(tokens.tokens),
          counted(tokens.sequences, "sequence"), grouped(tokens.boundaries),
          tokens.decoded > 0 ? fmt::format("; {} of them decoded", grouped(tokens.decoded)) : "",
          tokens.padding > 0 ? fmt::format("; {} of padding left out", grouped(tokens.padding))
                             : ""));
}

void write_following(Sheet& sheet, const FollowedReport& report) {
  constexpr int64_t kFewest = 5;
  constexpr int64_t kMost = 30;
  for (const Finding& culprit : report.substituted | std::views::take(kMostOthers)) {
    sheet.unbroken_row(
        &culprit == report.substituted.data() ? "Replaced" : "",
        fmt::format("{} ({}), which was {} off", describe(culprit.place), when(culprit.place),
                    error_text(culprit.error_out.value_or(HUGE_VAL))));
  }
  const int64_t faulty = std::ranges::count(report.ranking, true, &OwnError::is_faulty);
  int64_t shown = 0;
  for (const OwnError& own : report.ranking) {
    if ((own.error == 0 && !own.is_faulty) || shown >= kMost ||
        (shown >= kFewest && !own.is_faulty))
      continue;
    sheet.unbroken_row(
        shown++ == 0 ? "Ranking" : "",
        fmt::format("{:>7} {} {} ({})", error_text(own.error), own.is_faulty ? '!' : ' ',
                    own.module.empty() ? "(the root model)" : own.module, to_string(own.phase)));
  }
  if (shown > 0) {
    sheet.row("", fmt::format("Each module's own relative error{}; --json lists all {}.",
                              faulty > 0 ? ", with ! if rounding does not explain it" : "",
                              grouped(std::ssize(report.ranking))));
  }
}

void write_body(Sheet& sheet, const RunComparison& result) {
  if (!result.calls.empty()) write_calls(sheet, result.calls);
  write_headline(sheet, result);
  write_culprits(sheet, result.culprits, result.more_culprits,
                 result.followed ? kMostFollowedOthers : kMostOthers);
  if (result.followed) write_following(sheet, *result.followed);
  if (result.verdict == Verdict::kEquivalent && result.outcome) {
    sheet.row(
        "Largest",
        fmt::format("error in the results, gradients and state: {} (relative), in {}, step {}",
                    error_text(result.outcome->error.value_or(0)), result.outcome->name,
                    result.outcome->place.step));
  }
  write_configuration(sheet, result.configuration);
  if (result.tokens) write_tokens(sheet, *result.tokens);
  sheet.row("Compared",
            result.tokens && result.tokens->regroups
                ? fmt::format("{} of weights, gradients, updates and saved values. Other work "
                              "outside the models is not compared when batches differ.",
                              counted(result.coverage.values, "tensor"))
                : coverage_text(result.coverage));
}

}  // namespace

std::string to_text(const Health& result) {
  constexpr size_t kMostLines = 12;
  Sheet sheet;
  sheet.row("Watched", fmt::format("{} in {} and {}.", counted(result.tensors, "tensor"),
                                   counted(result.steps, "step"), counted(result.ranks, "rank")));
  write_closing(sheet, result.notes, result.advice);
  return fmt::format("{}\n\n{}{}{}", printable(headline(to_string(result.verdict), result.summary)),
                     alert_lines(result.alerts, kMostLines), result.alerts.empty() ? "" : "\n",
                     sheet.text());
}

std::string to_text(const AnyComparison& result) {
  Sheet sheet;
  std::visit([&](const auto& own) { write_body(sheet, own); }, result.own);
  write_closing(sheet, result.common().notes, result.common().advice);
  return sheet.text();
}

std::string to_text(const CheckReport& result) {
  Sheet sheet;
  write_headline(sheet, result);
  write_culprits(sheet, result.culprits, 0);
  sheet.row("Checked",
            fmt::format("{} of {}; equal calls share one of {}.{}", grouped(result.checked),
                        counted(result.calls, "call"), counted(result.replayed, "replay"),
                        result.recorded > 0
                            ? fmt::format(" For {} of them, the recorded result was checked too.",
                                          grouped(result.recorded))
                            : ""));
  std::vector<std::pair<std::string, int64_t>> skipped(result.skipped.begin(),
                                                       result.skipped.end());
  std::ranges::stable_sort(skipped, std::greater(), [](const auto& item) { return item.second; });
  for (size_t i = 0; i < std::min(skipped.size(), kMostNotes); ++i) {
    sheet.row(i == 0 ? "Skipped" : "",
              fmt::format("{} of {}", counted(skipped[i].second, "call"), skipped[i].first));
  }
  if (skipped.size() > kMostNotes) sheet.row("", "and more; --json lists them");
  write_closing(sheet, result.notes, result.advice);
  return sheet.text();
}

std::string to_text(const Sensitivity& result) {
  constexpr size_t kMostRanked = 10;
  Sheet sheet;
  write_headline(sheet, result);
  if (result.culprit) write_culprit(sheet, *result.culprit);
  if (!result.ranking.empty()) sheet.line("  amplifies threshold  past it  call");
  for (const SensitiveCall& one :
       std::span(result.ranking).first(std::min(result.ranking.size(), kMostRanked))) {
    sheet.line(fmt::format("  {:>9.3g} {:>9.3g} {:>8}  {} ({} {})", one.reaction.score,
                           one.reaction.threshold, fmt::format("{}/{}", one.above, one.calls),
                           describe(one.place), to_string(one.place.phase),
                           one.place.source.brief()));
  }
  if (!result.ranking.empty()) sheet.line();
  if (result.calls > 0)
    sheet.row("Reran", fmt::format("{} in {}, with '{}'.", counted(result.calls, "call"),
                                   counted(result.steps, "step"), result.perturbation));
  write_closing(sheet, result.notes, result.advice);
  return sheet.text();
}

std::string to_text(const NanSearch& result) {
  Sheet sheet;
  write_headline(sheet, result);
  for (const ChainLink& link : result.chain) {
    if (&link == result.chain.data()) {
      write_place(sheet, link.place);
      sheet.row("Why", link.event);
    } else {
      if (link.passed_before > 0)
        sheet.row("", fmt::format("... passed on by {}", counted(link.passed_before, "call")));
      sheet.row("Then", fmt::format("{} ({}{}{})", describe(link.place), link.place.source.brief(),
                                    link.place.source.file.empty() ? "" : ", ", when(link.place)));
      sheet.row("", link.event);
    }
    for (const std::string& operand : link.operands) sheet.unbroken_row("", "  " + operand);
  }
  if (!result.chain.empty()) sheet.line();
  sheet.row("Searched", fmt::format("{} in {} and {}.", counted(result.values, "tensor"),
                                    counted(result.steps, "step"), counted(result.ranks, "rank")));
  write_closing(sheet, result.notes, result.advice);
  return sheet.text();
}

}  // namespace numprobe
