#include <fmt/format.h>

#include <cmath>

#include "base/json_writer.h"
#include "base/sheet_file.h"
#include "checkpoint/checkpoint_comparison.h"
#include "msprobe/commands/commands.h"
#include "settings/differences.h"
#include "settings/pack.h"

namespace numprobe::msprobe {
namespace {

struct Part {
  const char* sheet;
  const char* section;
  std::vector<std::string> header;
};

std::string_view level_of(const SettingPair& pair) {
  const bool may_lack =
      pair.section == "argument" || pair.section == "environment" || pair.section == "package";
  return pair.is_same ? "pass" : may_lack && !(pair.golden && pair.target) ? "warning" : "error";
}

// Empty for a setting that the sheet leaves out.
std::vector<Cell> cells_of(const SettingPair& pair) {
  const Cell golden{pair.golden.value_or("")};
  const Cell target{pair.target.value_or("")};
  const Cell level{std::string(level_of(pair))};
  const std::string& key = pair.key();
  const size_t first = key.find(' ');
  const size_t second = key.find(' ', first + 1);
  const auto number = [&](size_t begin, size_t end) {
    return Cell{key.substr(begin + 4, end - begin - 4),
                Cell::Kind::kNumber};  // After "step" or "rank".
  };
  if (pair.section == "random") {
    const Cell line{key.substr(second + 1)};
    return {{key.substr(first + 1, second - first - 1)},
            number(0, first),
            pair.golden ? line : Cell{},
            pair.target ? line : Cell{},
            golden,
            target,
            Cell::of(pair.is_same)};
  }
  if (pair.section == "weight" || pair.section == "batch") {
    std::vector<Cell> row{number(0, first),
                          number(first + 1, second),
                          {key.substr(second + 1)},
                          Cell::of(pair.is_same)};
    for (const char* name : {"max", "min", "mean", "norm"}) {
      const double ours = figure_in(golden.text, name).value_or(NAN);
      const double theirs = figure_in(target.text, name).value_or(NAN);
      row.push_back(Cell::of(ours == theirs ? 0 : std::abs((theirs - ours) / ours)));
    }
    return row;
  }
  if (pair.is_same) return {};
  if (pair.section == "package") return {{key}, golden, target, level};
  if (pair.section == "environment")
    return {{pair.golden_key}, {pair.target_key}, golden, target, level};
  const char* match = !pair.golden || !pair.target         ? ""
                      : pair.golden_key == pair.target_key ? "pure name"
                                                           : "mapping";
  return {{"hyperparameters_static.json"},
          {pair.golden_key},
          {pair.target_key},
          golden,
          target,
          {match},
          level};
}

void compare_packs(const std::filesystem::path& golden, const std::filesystem::path& target,
                   const std::filesystem::path& output, const Console& console) {
  const auto of_tensors = [](const char* name) {
    return std::vector<std::string>{"step",
                                    "rank",
                                    name,
                                    "equal",
                                    "max_relative_diff",
                                    "min_relative_diff",
                                    "mean_relative_diff",
                                    "norm_relative_diff"};
  };
  const std::vector<Part> parts{
      {"env",
       "environment",
       {"bench_env_name", "cmp_env_name", "bench_value", "cmp_value", "level"}},
      {"pip", "package", {"package", "bench version", "cmp version", "level"}},
      {"dataset", "batch", of_tensors("tag")},
      {"weights", "weight", of_tensors("weight_name")},
      {"hyperparameters",
       "argument",
       {"file_name", "bench_para", "cmp_para", "bench_value", "cmp_value", "matched_with",
        "level"}},
      {"random",
       "random",
       {"op", "rank", "bench_stack", "cmp_stack", "bench_count", "cmp_count", "check_result"}}};
  const std::array both{read_configuration(golden), read_configuration(target)};
  const std::vector<SettingPair> pairs = pair_settings(both[0], both[1]);
  std::filesystem::create_directories(output);
  const auto book = SheetFile::create(output / "result.xlsx", SheetFile::Format::kXlsx);
  book->begin_sheet("summary", {"filename", "pass_check"});
  for (const Part& part : parts) {
    const size_t sides = both[0].count(part.section) + both[1].count(part.section);
    std::string worst = sides == 2 ? "pass" : "warning";
    for (const SettingPair& pair : pairs) {
      if (pair.section == part.section && !pair.is_same && worst != "error") worst = level_of(pair);
    }
    if (sides == 0) continue;
    book->add_row(std::array{Cell{part.sheet}, Cell{worst}});
    console.say(
        fmt::format("{}: {}{}", part.sheet, worst, sides == 2 ? "" : " (only one side has it)"));
  }
  for (const Part& part : parts) {
    if (!both[0].contains(part.section) || !both[1].contains(part.section)) continue;
    book->begin_sheet(part.sheet, part.header);
    for (const SettingPair& pair : pairs) {
      if (pair.section != part.section) continue;
      if (const std::vector<Cell> row = cells_of(pair); !row.empty()) book->add_row(row);
    }
  }
  book->finish();
  console.say("Wrote " + (output / "result.xlsx").string());
}

void compare_weights(const std::filesystem::path& golden, const std::filesystem::path& target,
                     const std::filesystem::path& output, const Console& console) {
  const CheckpointComparison result = compare_checkpoints(golden, target, {});
  JsonWriter json;
  json.object([&] {
    for (const WeightRow& row : result.parameters) {
      if (row.golden.empty() || row.target.empty()) continue;
      const std::array shapes{row.golden_shape, row.shape};
      const std::array counts{element_count(row.golden_shape), element_count(row.shape)};
      json.key(row.golden).object([&] {
        json.key("l2").value(row.distance);
        json.key("cos").value(row.cosine);
        counts[0] == counts[1] ? json.key("numel").value(counts[0])
                               : json.key("numel").array(counts);
        shapes[0] == shapes[1]
            ? json.key("shape").array(shapes[0])
            : json.key("shape").array(shapes, [&](const Dims& shape) { json.array(shape); });
      });
    }
  });
  write_output(output, json.text());
  for (const std::string& note : result.notes) console.warn(note);
  console.say(fmt::format("{} Wrote {}", result.summary, output.string()));
}

}  // namespace

void check_config(const std::filesystem::path& golden, const std::filesystem::path& target,
                  const std::filesystem::path& output, const Console& console) {
  if (lowercase(golden.extension().string()) == ".zip")
    return compare_packs(golden, target, output.empty() ? "config_check_result" : output, console);
  compare_weights(golden, target, output.empty() ? "ckpt_similarity.json" : output, console);
}

}  // namespace numprobe::msprobe
