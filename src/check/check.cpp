#include "check/check.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <unordered_map>

#include "base/json_option.h"
#include "base/json_writer.h"
#include "base/shell_word.h"
#include "check/case_reader.h"
#include "check/worker_pool.h"
#include "graph/data_flow.h"
#include "graph/fingerprint.h"
#include "trace/compiled.h"
#include "trace/name_patterns.h"

namespace numprobe {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostWorkers = 256;

std::string task_at(const Place& place) {
  return fmt::format("{} {} {}", place.rank, place.step, place.call);
}

auto order_of(const Place& place) { return std::tuple(place.step, place.rank, place.call); }

bool is_heavy(const Operator& op) {
  return op.kind == OperatorKind::kContraction || op.kind == OperatorKind::kContractionBackward ||
         op.has(kConvolution) || op.has(kDrawsForDropout);
}

class Checker {
 public:
  Checker(const CaseSource& source, const fs::path& path, const CheckOptions& options)
      : source_(source),
        run_(source.reader.open(path, {})),
        options_(options),
        include_(options.include),
        exclude_(options.exclude),
        output_(!options.output.empty()
                    ? options.output
                    : (fs::is_directory(path) ? path : path.parent_path()) / "check") {
    report_.run = path.string();
  }

  CheckReport check() && {
    for (const auto& [rank, trace] : run_.traces()) {
      for (const int64_t number : trace.steps()) {
        const bool is_wanted =
            options_.only ? options_.only->rank == rank && options_.only->step == number
                          : options_.ranks.contains(rank) && options_.steps.contains(number);
        if (is_wanted) plan(*source_.read(run_, rank, number));
      }
    }
    // A worker holds one step at a time.
    std::ranges::sort(report_.groups, {},
                      [](const CheckedCalls& group) { return order_of(group.places[0]); });
    replay();
    conclude();
    return std::move(report_);
  }

 private:
  struct Planned {
    size_t group;
    double difficulty;
  };

  bool is_chosen(const Step& step, const Place& place) {
    if (options_.only) return place.call == options_.only->call;
    const Call& call = step.calls[place.call];
    const std::string_view alias = step.calls[forward_of(step, place.call)].name;
    return (include_.empty() || include_.matches(call, alias)) && !exclude_.matches(call, alias) &&
           (!options_.admits || options_.admits(place));
  }

  void plan(const CaseReader& reader) {
    framework_ = reader.framework();
    for (CallId id = 1; id < reader.step().call_end(); ++id) {
      const std::optional<ReplayCase> replayed = reader.read(id);
      if (!replayed) continue;
      if (!is_chosen(reader.step(), replayed->place)) {
        ++left_out_;
        continue;
      }
      const uint64_t signature = replayed->signature();
      identity_.add(signature);
      const auto [known, is_new] =
          planned_.try_emplace(signature, Planned{report_.groups.size(), replayed->difficulty()});
      if (is_new) {
        report_.groups.emplace_back().outcome.skipped = replayed->skip_reason;
        report_.groups.back().is_heavy = is_heavy(replayed->op);
      }
      std::vector<Place>& places = report_.groups[known->second.group].places;
      places.push_back(replayed->place);
      if (replayed->difficulty() <= known->second.difficulty) continue;
      known->second.difficulty = replayed->difficulty();
      std::swap(places.front(), places.back());
    }
    if (options_.progress) options_.progress(0);
  }

  [[nodiscard]] std::vector<std::string> command_for(const std::string& device, int64_t workers,
                                                     bool runs) const {
    JsonWriter json;
    json.object([&] {
      json.key("framework").value(framework_);
      json.key("device").value(device);
      json.key("imports").array(options_.imports);
      json.key("workers").value(workers);
      json.key("seed").value(options_.seed);
      json.key("with_figures").value(options_.with_figures);
      json.key("runs").value(runs);
      json.key("always_writes").value(!runs || options_.only);
      json.key("golden");
      if (!options_.golden) return json.null();
      json.object([&, &golden = *options_.golden] {
        json.key("file").value(golden.file.string());
        json.key("dtype").value(info(golden.dtype).name);
        json.key("count").value(golden.count);
        json.key("result").value(static_cast<int64_t>(golden.result));
        json.key("limit").value(golden.limit);
      });
    });
    return {options_.python,          "-m",
            "numprobe.check_worker",  json.text(),
            run_.path().string(),     output_.string(),
            options_.tensors.string()};
  }

  // The journal begins with a line that tells which check it is of.
  std::ofstream open_journal(std::unordered_map<std::string, CaseResult*>& open) {
    for (const auto* words : {&options_.devices, &options_.imports}) {
      for (const std::string& word : *words) identity_.add(word);
    }
    const std::string heading = fmt::format(
        "{{\"check\": \"{:016x}\"}}", identity_.add(static_cast<uint64_t>(options_.seed)).value());
    const fs::path path = output_ / options_.journal;
    std::string kept = heading + '\n';
    std::ifstream earlier(options_.resume ? path : "");
    std::string line;
    if (std::getline(earlier, line) && line != heading) {
      throw Error(
          fmt::format("{} is of another run, or other options. Start afresh, without resuming.",
                      path.string()));
    }
    while (std::getline(earlier, line)) {
      const std::optional<CaseResult> outcome = CaseResult::parse(line);
      if (!outcome || !open.contains(outcome->task)) continue;
      *open.extract(outcome->task).mapped() = *outcome;
      kept += line + '\n';
    }
    std::error_code error;
    fs::create_directories(output_, error);
    if (error)
      throw Error(fmt::format("cannot make the folder {}: {}. Choose another with --output.",
                              output_.string(), error.message()));
    write_output(path, kept);
    return {path, std::ios::app};
  }

  void replay() {
    std::unordered_map<std::string, CaseResult*> open;
    for (CheckedCalls& group : report_.groups) {
      if (group.outcome.skipped.empty()) open[task_at(group.places[0])] = &group.outcome;
    }
    const auto all = static_cast<double>(open.size());
    std::ofstream journal = open_journal(open);
    PoolWork work;
    for (const CheckedCalls& group : report_.groups) {
      if (open.contains(task_at(group.places[0]))) work.tasks.push_back(task_at(group.places[0]));
    }
    const std::vector<std::string> devices =
        options_.devices.empty() ? std::vector<std::string>{""} : options_.devices;
    const int64_t workers = options_.workers > 0 ? options_.workers : std::ssize(devices);
    for (int64_t i = 0; i < workers; ++i)
      work.commands.push_back(
          command_for(devices[static_cast<size_t>(i) % devices.size()], workers, true));
    work.timeout = std::chrono::duration<double>(options_.timeout);
    work.take = [&](const CaseResult& outcome) {
      *open.at(outcome.task) = outcome;
      open.erase(outcome.task);
      journal << outcome.line() << std::flush;
    };
    work.tick = [&] {
      if (options_.progress) options_.progress(1 - static_cast<double>(open.size()) / all);
    };
    run_pool(work);
    excuse_slow_compilations();
    write_scripts_of_crashes(command_for(devices[0], 1, false));
  }

  // A compilation that takes long cannot be told from one that hangs.
  void excuse_slow_compilations() {
    for (CheckedCalls& group : report_.groups) {
      CaseResult& outcome = group.outcome;
      if (group.places[0].op != kCompiledRegion || !outcome.flaw ||
          outcome.flaw->cause != Cause::kHang)
        continue;
      outcome.flaw.reset();
      outcome.skipped = "it did not compile and run within --timeout";
    }
  }

  // For the calls that crashed or hung their worker.
  void write_scripts_of_crashes(std::vector<std::string> command) {
    std::unordered_map<std::string, CaseResult*> lost;
    PoolWork work{{std::move(command)}, {}, std::chrono::minutes(10), {}, [] {}};
    for (CheckedCalls& group : report_.groups) {
      const std::optional<Flaw>& flaw = group.outcome.flaw;
      if (!flaw || (flaw->cause != Cause::kCrash && flaw->cause != Cause::kHang)) continue;
      lost[work.tasks.emplace_back(group.outcome.task)] = &group.outcome;
    }
    work.take = [&](const CaseResult& outcome) { lost.at(outcome.task)->script = outcome.script; };
    run_pool(work);
  }

  void add_finding(const CheckedCalls& group) {
    const Flaw& flaw = *group.outcome.flaw;
    Place place = group.places[0];
    if (const std::optional<GuiltyNode>& node = group.outcome.node) {
      place.op = node->op;
      place.module += (place.module.empty() || node->module.empty() ? "" : ".") + node->module;
      place.node.clear();
      if (!node->source.file.empty()) place.source = node->source;
    }
    const auto same = std::ranges::find_if(report_.culprits, [&](const Finding& one) {
      return one.place.op == place.op && one.cause == flaw.cause;
    });
    if (same != report_.culprits.end()) {
      same->repeats += std::ssize(group.places);
      return;
    }
    Finding& finding = report_.culprits.emplace_back();
    finding.place = std::move(place);
    finding.cause = flaw.cause;
    finding.reason = flaw.reason;
    finding.error_out = flaw.error;
    finding.error_limit = flaw.limit;
    finding.repeats = std::ssize(group.places) - 1;
    finding.script = group.outcome.script;
  }

  // Why no finding does not mean that the run passes; empty if it does.
  [[nodiscard]] std::string inconclusive_reason() const {
    if (report_.calls == 0 &&
        (left_out_ > 0 || !options_.steps.text().empty() || !options_.ranks.text().empty())) {
      return fmt::format("No operator is chosen. The run has steps {} and ranks {}.",
                         format_ranges(run_.steps()), format_ranges(run_.ranks()));
    }
    if (report_.calls == 0)
      return "The run has no operator. Record it at level 'operator', or dump it at L1 or mix.";
    // One of them may be the whole model.
    for (const CheckedCalls& group : report_.groups) {
      if (group.places[0].op == kCompiledRegion && !group.outcome.skipped.empty())
        return fmt::format("A compiled region could not be checked: {}.", group.outcome.skipped);
    }
    if (report_.checked == 0) return "No call could be checked.";
    for (const auto& [reason, calls] : report_.skipped) {
      if (reason.find("your reference fails") != std::string::npos) return reason + ".";
    }
    if (5 * report_.checked < 4 * report_.calls)
      return "What was checked passes, but over a fifth of the calls were skipped.";
    int64_t heavy = 0;
    int64_t skipped = 0;
    std::set<std::string_view> unreferenced;
    for (const CheckedCalls& group : report_.groups) {
      const bool is_skipped = !group.outcome.skipped.empty();
      heavy += group.is_heavy ? std::ssize(group.places) : 0;
      skipped += group.is_heavy && is_skipped ? std::ssize(group.places) : 0;
      if (!is_skipped && group.outcome.is_own_reference) unreferenced.insert(group.places[0].op);
    }
    if (2 * skipped > heavy) {
      return fmt::format(
          "What was checked passes, but {} of the {} matrix products, convolutions and attentions "
          "were skipped.",
          skipped, heavy);
    }
    if (unreferenced.empty()) return "";
    return fmt::format(
        "What was checked passes, but {} was only compared with itself in float64, which cannot "
        "show a wrong formula. Give it a reference with numprobe.reference, or --exclude it.",
        fmt::join(unreferenced, " and "));
  }

  void conclude() {
    for (const CheckedCalls& group : report_.groups) {
      const int64_t calls = std::ssize(group.places);
      report_.calls += calls;
      if (!group.outcome.skipped.empty()) {
        report_.skipped[fmt::format("{}: {}", group.places[0].op, group.outcome.skipped)] += calls;
        continue;
      }
      report_.checked += calls;
      report_.recorded += group.outcome.judged_recorded ? calls : 0;
      ++report_.replayed;
      if (group.outcome.flaw) add_finding(group);
    }
    report_.notes = run_.caveats();
    if (left_out_ > 0)
      report_.notes.push_back(fmt::format("Left out as asked: {}.", counted(left_out_, "call")));
    for (const NamePatterns* patterns : {&include_, &exclude_}) {
      for (const std::string& pattern : patterns->unused())
        report_.notes.push_back(fmt::format("'{}' matched no module or operator.", pattern));
    }
    if (!report_.culprits.empty()) {
      report_.verdict = CheckVerdict::kFailed;
      report_.summary =
          fmt::format("The replay has {}.", counted(std::ssize(report_.culprits), "finding"));
      const std::string& script = report_.culprits[0].script;
      const bool is_elsewhere =
          report_.culprits[0].reason.find("the run recorded") != std::string::npos;
      if (!script.empty()) {
        report_.advice.push_back(fmt::format(
            "Reproduce it without numprobe{}: python {}",
            is_elsewhere ? ", on the machine that recorded it" : "", shell_word(script)));
      }
    } else if (std::string reason = inconclusive_reason(); !reason.empty()) {
      report_.summary = std::move(reason);
    } else {
      report_.verdict = CheckVerdict::kPassed;
      report_.summary = "Every call that was checked is as exact as its dtype allows.";
      if (report_.recorded == 0)
        report_.advice.emplace_back(
            "That judges this machine's kernels. To judge the run's own results, record it with "
            "--tensors.");
    }
  }

  const CaseSource& source_;
  const Run run_;
  const CheckOptions& options_;
  NamePatterns include_;
  NamePatterns exclude_;
  fs::path output_;
  std::string framework_;
  std::unordered_map<uint64_t, Planned> planned_;
  Fingerprint identity_;
  int64_t left_out_ = 0;
  CheckReport report_;
};

}  // namespace

CheckOptions CheckOptions::from_json(std::string_view json) {
  rapidjson::Document document;
  document.Parse(json.data(), json.size());
  CheckOptions options;
  for (const auto& [name, option] : Option("the options", document).members()) {
    // clang-format off
    // NOLINTBEGIN(readability-braces-around-statements)
    if (name == "steps")        options.steps = option.numbers();
    else if (name == "ranks")   options.ranks = option.numbers();
    else if (name == "include") options.include = option.texts();
    else if (name == "exclude") options.exclude = option.texts();
    else if (name == "device")  options.devices = option.texts();
    else if (name == "imports") options.imports = option.texts();
    else if (name == "workers") options.workers = option.count();
    else if (name == "seed")    options.seed = option.count();
    else if (name == "timeout") options.timeout = option.positive();
    else if (name == "resume")  options.resume = option.flag();
    else if (name == "output")  options.output = option.text();
    else if (name == "python")  options.python = option.text();
    // NOLINTEND(readability-braces-around-statements)
    // clang-format on
  }
  return options;
}

std::string_view to_string(CheckVerdict verdict) {
  constexpr std::array kNames{"passed", "failed", "inconclusive"};
  return kNames[static_cast<size_t>(verdict)];
}

CheckReport check_run(const CaseSource& source, const fs::path& path, const CheckOptions& options) {
  if (options.workers > kMostWorkers)
    throw Error(fmt::format("workers takes a number up to {}.", kMostWorkers));
  return Checker(source, path, options).check();
}

}  // namespace numprobe
