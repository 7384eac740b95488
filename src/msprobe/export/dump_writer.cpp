#include "msprobe/export/dump_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "msprobe/export/difference_check.h"
#include "msprobe/export/entry_writer.h"
#include "msprobe/export/free_benchmark.h"

namespace numprobe {
namespace {

namespace fs = std::filesystem;

bool has_non_finite(const Step& step, const Entry& entry) {
  const auto is_non_finite = [&](const Slot& slot) {
    const Summary* summary = step.statistics_of(slot.value);
    return summary != nullptr && summary->non_finite() > 0;
  };
  return std::ranges::any_of(entry.inputs, is_non_finite) ||
         std::ranges::any_of(entry.outputs, is_non_finite);
}

template <typename Members>
std::string object_text(const Members& write_members) {
  LenientWriter json;
  json.object([&] { write_members(json); });
  return json.text();
}

std::string stack_json(const Step& step, const std::vector<const Entry*>& entries) {
  std::map<StackId, std::vector<std::string_view>> names;
  for (const Entry* entry : entries) {
    if (entry->type == Entry::Type::kForward)
      names[step.calls[entry->call].stack].push_back(entry->name);
  }
  return object_text([&](LenientWriter& json) {
    int64_t group = 0;
    for (const auto& [innermost, members] : names) {
      json.key(std::to_string(group++)).list([&] {
        json.array(members);
        json.list([&] {
          for (StackId stack = innermost; stack != 0; stack = step.frames[stack].caller) {
            const Frame& frame = step.frames[stack];
            json.value(fmt::format("File {}, line {}, in {}, \n {}", frame.file, frame.line,
                                   frame.function, frame.code));
          }
        });
      });
    }
  });
}

std::string construct_json(const StepEntries& step, const DumpConfig& config) {
  return object_text([&](LenientWriter& json) {
    const auto write = [&](std::string_view name, std::string_view parent, int64_t micro_step) {
      json.key(name);
      if (!step.highest_micro_step) return json.text_or_null(parent);
      json.list([&] {
        json.text_or_null(parent);
        json.value(micro_step);
      });
    };
    if (!config.has_modules()) return;
    std::vector<std::string_view> pseudo_parents{"optimizer", "clip_grad"};
    for (const Entry& entry : step.entries) {
      if (std::erase(pseudo_parents, entry.parent) > 0) write(entry.parent, "", entry.micro_step);
      if (entry.type != Entry::Type::kParameterGradients)
        write(entry.name, entry.parent, entry.micro_step);
    }
    if (step.highest_micro_step)
      json.key("megatron_micro_step_number").value(*step.highest_micro_step);
  });
}

}  // namespace

std::vector<const Entry*> DumpWriter::hits_among(const std::vector<const Entry*>& entries,
                                                 const Step& step) {
  std::vector<const Entry*> hits;
  if (config_.task == "overflow_check") {
    std::ranges::copy_if(entries, std::back_inserter(hits),
                         [&](auto* entry) { return has_non_finite(step, *entry); });
  } else if (!config_.bench_path.empty()) {
    hits = differing_from_bench(entries, step, config_.bench_path);
  }
  hits_by_step_[step.number] = 0;
  int64_t left = config_.most_hits;
  for (const int64_t earlier : hits_by_step_ | std::views::values) left -= earlier;
  if (config_.most_hits > 0)
    hits.resize(static_cast<size_t>(std::clamp<int64_t>(left, 0, std::ssize(hits))));
  hits_by_step_[step.number] = std::ssize(hits);
  std::erase_if(hits_by_step_, [](const auto& item) { return item.second == 0; });
  return hits;
}

std::string DumpWriter::data_json(const Trace& trace, const Step& step,
                                  const std::vector<const Entry*>& entries,
                                  const std::vector<const Entry*>& hits,
                                  const fs::path& folder) const {
  const bool is_mindspore = trace.fact("framework").starts_with("MindSpore");
  const bool has_all_files = config_.task == "tensor" && config_.bench_path.empty();
  const auto has_files = [&](const Entry* entry) {
    return has_all_files || std::ranges::count(hits, entry) > 0 ||
           (contains_any(entry->name, config_.tensor_list) &&
            (config_.task != "nan_check" || gives_non_finite(step, *entry)));
  };
  return object_text([&](LenientWriter& json) {
    const std::string_view framework = trace.fact("msprobe framework");
    json.key("task").value(config_.task);
    json.key("level").value(config_.level);
    json.key("framework")
        .value(!framework.empty() ? framework
               : is_mindspore     ? "mindspore"
                                  : "pytorch");
    const bool has_folder = (config_.task != "statistics" && config_.task != "nan_check") ||
                            !config_.tensor_list.empty();
    json.key("dump_data_dir").text_or_null(has_folder ? folder.string() : "");
    json.key("data").object([&] {
      EntryWriter writer(json, step, config_, is_mindspore, folder);
      for (const Entry* entry : entries) writer.write(*entry, has_files(entry));
    });
  });
}

std::string DumpWriter::write(const Trace& trace, int64_t number, const std::string& process) {
  const Step step = trace.has_step(number) ? trace.load(number) : Step{};
  const StepEntries all = entries_of(trace, step, config_);
  const std::vector<const Entry*> chosen = chosen_entries(all, config_);
  const std::vector<const Entry*> hits = hits_among(chosen, step);
  const std::vector<const Entry*> none;
  const auto& entries = config_.task == "overflow_check" ? hits
                        : config_.task == "structure"    ? none
                                                         : chosen;

  const fs::path folder = fs::path(config_.dump_path) / fmt::format("step{}", number) / process;
  fs::create_directories(folder);
  if (config_.task == "free_benchmark") {
    write_free_benchmark(folder / "free_benchmark.csv", step, reactions_.judge(trace, step), all,
                         chosen, config_, trace.fact("framework").starts_with("MindSpore"));
    return "";
  }
  write_output(folder / (config_.level == "debug" ? "debug.json" : "dump.json"),
               data_json(trace, step, entries, hits, folder / "dump_tensor_data"));
  if (config_.level != "debug" && config_.extra_info) {
    write_output(folder / "stack.json", stack_json(step, chosen));
    write_output(folder / "construct.json", construct_json(all, config_));
  }
  if (!chosen.empty() || all.entries.empty()) return "";
  return fmt::format("scope, list and data_mode leave no entry. The names are like '{}'.",
                     all.entries.front().name);
}

int64_t export_as_msprobe(const Run& run, const fs::path& output, const NumberSet& steps,
                          const NumberSet& ranks) {
  int64_t folders = 0;
  for (const auto& [rank, trace] : run.traces()) {
    DumpConfig config;
    config.dump_path = output.string();
    config.risk_level = "ALL";
    config.level = trace.fact("level") == "module" ? "L0" : "mix";
    if (trace.fact("level") == "structure") config.task = "structure";
    if (fs::exists(tensors_path(trace.path()))) config.task = "tensor";
    if (trace.fact("checksum") == "xor") config.summary_mode = "xor";
    DumpWriter writer(config);
    for (const int64_t number : trace.steps()) {
      if (!ranks.contains(rank) || !steps.contains(number)) continue;
      writer.write(trace, number, fmt::format("rank{}", rank));
      ++folders;
    }
  }
  return folders;
}

}  // namespace numprobe
