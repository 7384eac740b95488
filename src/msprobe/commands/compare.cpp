#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <future>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "msprobe/commands/commands.h"
#include "msprobe/commands/file_pairs.h"
#include "msprobe/commands/first_difference.h"
#include "msprobe/commands/spelling.h"
#include "msprobe/dump/dump_cache.h"
#include "msprobe/dump/reader.h"

namespace numprobe::msprobe {
namespace {

namespace fs = std::filesystem;

DumpPair read_pair(const FilePair& files, DumpCache& cache) {
  auto golden = std::async(std::launch::async, [&] { return cache.read(files.golden.file); });
  std::shared_ptr<const MsprobeDump> target = cache.read(files.target.file);
  return {golden.get(), std::move(target)};
}

bool has_tensors(const MsprobeDump& dump) {
  return dump.task == "tensor" || dump.task == "overflow_check";
}

bool has_checksums(const MsprobeDump& dump) {
  return std::ranges::any_of(dump.entries, [](const DumpEntry& entry) {
    return std::ranges::any_of(entry.leaves,
                               [](const DumpLeaf& leaf) { return !leaf.md5.empty(); });
  });
}

// Without parsing it.
bool may_have_more_than_statistics(const fs::path& dump) {
  std::error_code absent;
  if (!fs::is_empty(dump.parent_path() / "dump_tensor_data", absent) && !absent) return true;
  constexpr std::string_view kKey = "\"md5\"";
  const Mapping file = map_input(dump);
  const std::string_view text = text_of(file);
  return !text.empty() && memmem(text.data(), text.size(), kKey.data(), kKey.size()) != nullptr;
}

// The most that both dumps allow.
Mode mode_of(const DumpPair& dumps, bool may_read_tensors) {
  if (may_read_tensors && has_tensors(dumps.golden) && has_tensors(dumps.target)) {
    return Mode::kTensor;
  }
  return has_checksums(dumps.golden) && has_checksums(dumps.target) ? Mode::kChecksum
                                                                    : Mode::kStatistics;
}

// For layer mappings: what they came to, in a form that --data_mapping takes.
std::string data_mapping_of(const Rows& rows) {
  std::string yaml;
  for (const Row& row : rows.all) {
    if (row.golden == nullptr) continue;
    yaml += fmt::format("{}: {}\n", json_string(row_name(*row.entry, *row.leaf)),
                        json_string(row_name(*row.golden_entry, *row.golden)));
  }
  return yaml;
}

// If the engine cannot use the dumps, the verdict is kIncomparable.
RunComparison try_compare_runs(const fs::path& golden, const fs::path& target,
                               const RunCompareOptions& options) {
  try {
    return compare_runs(golden, target, options);
  } catch (const Error& error) {
    RunComparison failed;
    failed.summary = error.what();
    return failed;
  }
}

// The names of a golden and a target entry.
using EntryPairs = std::set<std::pair<std::string, std::string>>;

// Adds the pairs whose names differ.
void add_entry_pairs(const Rows& rows, EntryPairs& pairs) {
  for (const Row& row : rows.all) {
    if (row.golden_entry != nullptr && row.golden_entry->full_name != row.entry->full_name) {
      pairs.emplace(row.golden_entry->full_name, row.entry->full_name);
    }
  }
}

// With all ranks in view, the engine does not blame the call that brings another rank's error in.
bool can_be_judged_together(const std::vector<FilePair>& files) {
  return files.size() > 1 && std::ranges::all_of(files, [](const FilePair& pair) {
           return pair.golden.rank == pair.target.rank && pair.golden.step == pair.target.step;
         });
}

class Comparer {
 public:
  Comparer(const CompareRequest& request, const Console& console)
      : request_(request), console_(console), files_(pair_files(request, console)) {}

  void run() {
    for (size_t i = 0; i < files_.size(); ++i) {
      compare_pair(files_[i]);
      if (i + 1 == files_.size() || files_[i + 1].target.step != files_[i].target.step) {
        report_first_difference();
      }
    }
    if (is_judged_whole_) report_verdict();
  }

 private:
  // The engine works in a thread of its own, while this one measures the rows.
  void start_comparison(const FilePair& files, RunCompareOptions options) {
    options.reader = reader(cache_);
    if (is_judged_whole_) {
      options.steps = request_.steps;
      options.ranks = request_.ranks;
    }
    comparison_ =
        std::async(std::launch::async, try_compare_runs,
                   is_judged_whole_ ? request_.golden : files.golden.file,
                   is_judged_whole_ ? request_.target : files.target.file, std::move(options));
  }

  // What the engine must know from the dumps themselves.
  [[nodiscard]] RunCompareOptions options_for(const Rows& rows, Mode mode) const {
    EntryPairs pairs;
    if (!request_.mappings.empty()) add_entry_pairs(rows, pairs);
    for (size_t i = 1; i < files_.size() && !request_.mappings.empty() && is_judged_whole_; ++i) {
      const DumpPair dumps = read_pair(files_[i], *cache_);
      add_entry_pairs(match_rows(dumps, request_.mappings), pairs);
    }
    RunCompareOptions options;
    options.exact = mode == Mode::kChecksum;
    for (const auto& [golden, target] : pairs) options.entry_pairs.emplace(target, golden);
    return options;
  }

  void check(const FilePair& files, const DumpPair& dumps, const Rows& rows) const {
    for (const auto& [dump, file] : {std::pair(&dumps.golden, files.golden.file),
                                     std::pair(&dumps.target, files.target.file)}) {
      if (dump->is_cut_off) {
        console_.warn(fmt::format("{} is cut off after {} whole entries.", file.string(),
                                  dump->entries.size()));
      } else if (dump->entries.empty()) {
        console_.warn(
            fmt::format("{} has no entries. Its task is '{}'.", file.string(), dump->task));
      }
    }
    if (has_tensors(dumps.golden) != has_tensors(dumps.target)) {
      console_.warn("Only one dump has tensors, so they are not read.");
    }
    if (!rows.unused_names.empty()) {
      console_.warn(fmt::format("Lines of the data mapping that fit nothing: {} (first: {}).",
                                rows.unused_names.size(), rows.unused_names.front()));
    }
  }

  [[nodiscard]] fs::path path_for(std::string_view stem, const FilePair& files,
                                  std::string_view extension) const {
    return result_path(request_.output,
                       fmt::format("{}{}_{}.{}", stem, files.suffix, stamp_, extension));
  }

  void compare_pair(const FilePair& files) {
    if (!is_judged_whole_) {
      comparison_ = {};
      cache_->summarised.clear();
    }
    if (!comparison_.valid() && request_.mappings.empty() &&
        !may_have_more_than_statistics(files.target.file)) {
      start_comparison(files, {});
    }
    const DumpPair dumps = read_pair(files, *cache_);
    const Rows rows = match_rows(dumps, request_.mappings);
    check(files, dumps, rows);
    if (request_.mappings.layers) {
      write_output(path_for("data_mapping", files, "yaml"), data_mapping_of(rows));
    }
    const Mode mode = mode_of(dumps, !request_.finds_first_difference);
    std::vector<TensorMetrics> measured;
    if (mode == Mode::kTensor) {
      measured = measure_tensors(rows.all, dumps,
                                 comparison_.valid() ? nullptr : &cache_->summarised, *workers_);
    }
    if (!comparison_.valid()) start_comparison(files, options_for(rows, mode));
    const DumpStacks stacks =
        read_msprobe_stacks(request_.stack_folder.value_or(dumps.target.folder));
    ResultTable table(stacks, mode, request_.is_version_8, std::move(measured));
    write_result(files, rows, stacks, table);
    if (!is_judged_whole_) report_verdict();
  }

  void write_result(const FilePair& files, const Rows& rows, const DumpStacks& stacks,
                    ResultTable& table) {
    const bool is_debug = files.target.file.filename() == "debug.json";
    const fs::path path = path_for(is_debug ? "debug_compare_result" : "compare_result", files,
                                   request_.finds_first_difference ? "json"
                                   : request_.as_xlsx              ? "xlsx"
                                                                   : "csv");
    const EngineVerdict engine{comparison_, is_judged_whole_ ? &files.target : nullptr};
    std::array<int64_t, 3> results{};
    const auto fill = [&](const auto& take) {
      table.fill(rows.all, engine, [&](std::span<const ResultRow> some) {
        for (const ResultRow& row : some) ++results.at(static_cast<size_t>(row.result));
        take(some);
      });
    };
    if (request_.finds_first_difference) {
      DifferenceLog log(table.header(), stacks, files.target.rank,
                        !comparison_.get().culprits.empty());
      fill([&](std::span<const ResultRow> some) { log.add(some); });
      write_output(path, log.json());
      timelines_.push_back(log.timeline());
    } else {
      using Format = SheetFile::Format;
      const auto file = SheetFile::create(path, request_.as_xlsx ? Format::kXlsx : Format::kCsv);
      file->begin_sheet("Sheet1", table.header());
      fill([&](std::span<const ResultRow> some) {
        for (const ResultRow& row : some) file->add_row(row.cells);
      });
      file->finish();
    }
    console_.say(fmt::format("{}: {} pass, {} warning, {} error", path.string(),
                             grouped(results[0]), grouped(results[1]), grouped(results[2])));
  }

  void report_verdict() const {
    const RunComparison& comparison = comparison_.get();
    console_.say(fmt::format("{}: {}", to_string(comparison.verdict), comparison.summary));
    if (comparison.culprits.empty()) return;
    const Finding& first = comparison.culprits.front();
    console_.say(fmt::format("First culprit: {}. {}",
                             first.place.entry.empty() ? describe(first.place) : first.place.entry,
                             first.reason));
  }

  void report_first_difference() {
    const std::vector<const Timeline*> first = earliest_anomalies(timelines_);
    if (!first.empty()) {
      const fs::path path =
          result_path(request_.output, fmt::format("diff_analyze_{}.json", nanosecond_stamp()));
      write_output(path, anomalies_json(first));
      console_.say(fmt::format("{}: the first difference is {} on rank {}", path.string(),
                               first[0]->first_name, first[0]->rank));
    }
    timelines_.clear();
  }

  const CompareRequest& request_;
  const Console& console_;
  std::vector<FilePair> files_;
  bool is_judged_whole_ = can_be_judged_together(files_);
  std::string stamp_ = time_stamp();
  std::unique_ptr<Workers> workers_ = make_thread_pool();
  std::shared_ptr<DumpCache> cache_ = std::make_shared<DumpCache>();
  std::shared_future<RunComparison> comparison_;
  std::vector<Timeline> timelines_;  // Of the current step.
};

}  // namespace

void compare(const CompareRequest& request, const Console& console) {
  Comparer(request, console).run();
}

}  // namespace numprobe::msprobe
