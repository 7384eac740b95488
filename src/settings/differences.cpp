#include "settings/differences.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <sstream>

#include "base/text.h"
#include "settings/pack.h"

namespace numprobe {
namespace {

// Each line holds the names of one thing.
// clang-format off
constexpr std::array<std::string_view, 27> kAliases{
    " learning_rate lr learningrate ", " batch_size batch bs batch_size_per_gpu micro_batch_size per_device_train_batch_size ",
    " epochs num_epochs max_epochs epoch num_train_epochs ", " weight_decay wd weightdecay ",
    " dropout_rate dropout drop_rate ", " compute_dtype bf16 fp16 fp32 torch_dtype ",
    " residual_dtype fp32_residual_connection ", " softmax_compute_dtype attention_softmax_in_fp32 ",
    " num_layers num_hidden_layers n_layer ", " num_heads num_attention_heads n_head ",
    " seq_length max_seq_length seq_len ", " clip_grad max_grad_norm ", " adam_eps adam_epsilon eps ",
    " adam_beta1 beta1 ", " adam_beta2 beta2 ", " min_lr lr_end ", " rotary_base rope_theta theta ",
    " norm_epsilon rms_norm_eps layer_norm_eps layernorm_epsilon ", " warmup_steps lr_warmup_iters ",
    " max_steps train_iters ", " model_parallel tensor_model_parallel_size ",
    " pipeline_stage pipeline_model_parallel_size ",
    " nccl_deterministic hccl_deterministic ", " nccl_algo hccl_algo ",
    " cuda_launch_blocking ascend_launch_blocking ", " cuda_visible_devices ascend_rt_visible_devices ",
    " world_size rank_size "};
// clang-format on

std::string plain_key(std::string_view key) {
  std::string plain = lowercase(key);
  std::ranges::replace(plain, '-', '_');
  return plain;
}

std::string last_part(std::string_view key) { return plain_key(key.substr(key.rfind('.') + 1)); }

std::string common_key(std::string_view key) {
  std::string name = last_part(key);
  for (const std::string_view line : kAliases) {
    if (line.find(' ' + name + ' ') != std::string_view::npos) return std::string(line);
  }
  return name;
}

// `--bf16` and `compute_dtype: bfloat16` say the same, and so do 1e-4 and 0.0001.
std::string plain_value(std::string_view key, const std::string& value) {
  std::string lower = lowercase(value);
  const std::string name = last_part(key);
  if (lower == "true" && common_key(key).find("_dtype ") != std::string::npos)
    lower = name.find("fp32") != std::string::npos ? "fp32" : name;
  std::istringstream words(lower);
  std::string plain;
  for (std::string word; words >> word;) {
    char* end = nullptr;
    const double number = std::strtod(word.c_str(), &end);
    if (*end == '\0' && std::abs(number) < 0x1p53) word = fmt::format("{}", number);
    for (const auto& [from, to] : {std::pair("true", "1"), std::pair("false", "0"),
                                   std::pair("none", "null"), std::pair("bf16", "bfloat16"),
                                   std::pair("fp16", "float16"), std::pair("fp32", "float32")}) {
      if (word == from) word = to;
    }
    plain += word + ' ';
  }
  return plain;
}

// Statistics differ in their last digits with the device that made them.
bool are_same_tensor(const std::string& golden, const std::string& target) {
  const size_t ours = golden.find("digest");
  const size_t theirs = target.find("digest");
  if (ours != std::string::npos && theirs != std::string::npos)
    return golden.substr(ours) == target.substr(theirs);
  const std::optional<double> max = figure_in(golden, "max");
  if (!max || golden == target) return golden == target;
  const double peak = std::max(std::abs(*max), std::abs(figure_in(golden, "min").value_or(0)));
  return std::ranges::all_of(std::array{"max", "min", "mean", "norm"}, [&](const char* name) {
    const double figure = figure_in(golden, name).value_or(0);
    return std::abs(figure - figure_in(target, name).value_or(HUGE_VAL)) <=
           1e-5 * std::max(peak, std::abs(figure));
  });
}

using KeyForm = std::string (*)(std::string_view);

std::map<std::string, std::vector<std::string>> keys_by(KeyForm form, const Settings& settings) {
  std::map<std::string, std::vector<std::string>> keys;
  for (const auto& [key, value] : settings) keys[form(key)].push_back(key);
  return keys;
}

void pair_section(const std::string& section, Settings golden, Settings target,
                  std::vector<SettingPair>& pairs) {
  const bool holds_tensors = section == "weight" || section == "batch";
  const KeyForm whole = [](std::string_view key) { return std::string(key); };
  for (const KeyForm form : {whole, &plain_key, &last_part, &common_key}) {
    const auto others = keys_by(form, golden);
    for (const auto& [common, keys] : keys_by(form, target)) {
      const auto found = others.find(common);
      if (found == others.end() || found->second.size() + keys.size() > 2) continue;
      const auto ours = golden.extract(found->second[0]);
      const auto theirs = target.extract(keys[0]);
      const bool is_same = holds_tensors ? are_same_tensor(ours.mapped(), theirs.mapped())
                                         : plain_value(ours.key(), ours.mapped()) ==
                                               plain_value(theirs.key(), theirs.mapped());
      pairs.push_back({section, ours.key(), theirs.key(), ours.mapped(), theirs.mapped(), is_same});
      // `--bf16` and `--fp16` are both true.
      if (!is_same && ours.mapped() == theirs.mapped())
        std::tie(pairs.back().golden, pairs.back().target) = std::pair(ours.key(), theirs.key());
    }
    if (section != "argument" && section != "environment") break;
  }
  for (const auto& [key, value] : golden) pairs.push_back({section, key, "", value, std::nullopt});
  for (const auto& [key, value] : target) pairs.push_back({section, "", key, std::nullopt, value});
}

// Of all that is installed, these compute or feed the numbers.
bool is_numerical_package(std::string_view name) {
  constexpr std::array kPackages{
      "python",       "torch",    "mind",      "numpy",      "transformer", "deepspeed",
      "megatron",     "datasets", "peft",      "accelerate", "tokenizers",  "triton",
      "flash",        "apex",     "xformers",  "nvidia",     "cud",         "nccl",
      "bitsandbytes", "vllm",     "diffusers", "timm"};
  return !name.starts_with("mindstudio") && !name.starts_with("python-") &&
         std::ranges::any_of(kPackages, [&](const char* start) { return name.starts_with(start); });
}

bool only_says_where(const SettingPair& pair) {
  constexpr std::array kWords{"out", "output", "log",  "logging", "save",
                              "run", "port",   "addr", "wandb",   "tensorboard"};
  const std::string key = '_' + last_part(pair.key()) + '_';
  return pair.key().ends_with("VISIBLE_DEVICES") ||
         std::ranges::any_of(kWords, [&](const char* word) {
           return key.find(fmt::format("_{}_", word)) != std::string::npos;
         });
}

bool may_explain(const SettingPair& pair, const Comparison& result, bool sees_forward) {
  if (result.verdict == Verdict::kIdentical || only_says_where(pair)) return false;
  const bool is_of_kernels =
      pair.section != "seed" && pair.section != "optimizer" && pair.section != "argument";
  if (result.verdict == Verdict::kEquivalent) return is_of_kernels;
  if (result.culprits.empty() || pair.section == "argument" || pair.section == "package")
    return true;
  const Finding& culprit = result.culprits.front();
  const bool is_drawn = culprit.cause == Cause::kInput || culprit.cause == Cause::kWeight ||
                        culprit.cause == Cause::kRandom;
  if (!sees_forward && culprit.place.phase == Phase::kBackward) return true;
  if (is_drawn) return pair.section == "seed" || pair.section == "device";
  if (culprit.place.phase == Phase::kOptimizer) return pair.section == "optimizer";
  return is_of_kernels && culprit.cause != Cause::kArgument;
}

}  // namespace

std::optional<double> figure_in(const std::string& value, std::string_view name) {
  const size_t at = value.find(name);
  if (at == std::string::npos) return std::nullopt;
  return std::strtod(value.c_str() + at + name.size(), nullptr);
}

std::vector<SettingPair> pair_settings(const Configuration& golden, const Configuration& target) {
  std::vector<SettingPair> pairs;
  for (const char* section : {"argument", "script", "optimizer", "seed", "flag", "environment",
                              "device", "package", "weight", "batch", "random"}) {
    if (golden.contains(section) && target.contains(section))
      pair_section(section, golden.at(section), target.at(section), pairs);
  }
  std::erase_if(pairs, [](const SettingPair& pair) {
    return pair.section == "package" && !is_numerical_package(pair.key());
  });
  std::ranges::stable_partition(pairs,
                                [](const SettingPair& pair) { return pair.golden && pair.target; });
  return pairs;
}

std::vector<SettingPair> settings_that_differ(const Trace& golden, const Trace& target,
                                              const Comparison& result, bool sees_forward) {
  std::vector<SettingPair> pairs =
      pair_settings(configuration_of(golden), configuration_of(target));
  std::erase_if(pairs, [](const SettingPair& pair) { return pair.is_same; });
  const auto framework_of = [](const Trace& trace) {
    const std::string_view fact = trace.fact("framework");
    return fact.substr(0, fact.find(' '));
  };
  // That one framework lacks the other's flags and packages explains nothing.
  const bool are_alike = framework_of(golden) == framework_of(target);
  for (SettingPair& pair : pairs)
    pair.may_explain =
        (are_alike || (pair.golden && pair.target)) && may_explain(pair, result, sees_forward);
  return pairs;
}

ConfigurationComparison compare_configurations(const std::filesystem::path& golden,
                                               const std::filesystem::path& target) {
  ConfigurationComparison result;
  result.golden = golden.string();
  result.target = target.string();
  const Configuration ours = read_configuration(golden);
  const Configuration theirs = read_configuration(target);
  std::vector<std::string> unresolved;
  for (SettingPair& pair : pair_settings(ours, theirs)) {
    const bool is_open = pair.is_same && (pair.key().starts_with("source ") ||
                                          pair.target->find('$') != std::string::npos);
    if (is_open)
      unresolved.push_back(pair.key().starts_with("source ") ? "source " + *pair.target
                                                             : pair.key());
    ++(is_open ? result.coverage.not_compared : result.coverage.compared);
    pair.may_explain = !only_says_where(pair);
    if (!pair.is_same) result.configuration.push_back(std::move(pair));
  }
  for (const auto& [own, other, path] :
       {std::tuple(&ours, &theirs, &golden), std::tuple(&theirs, &ours, &target)}) {
    for (const auto& [section, settings] : *own) {
      if (other->contains(section) || settings.empty()) continue;
      result.coverage.not_compared += std::ssize(settings);
      result.notes.push_back(
          fmt::format("Only {} has the section '{}': not compared.", path->string(), section));
    }
  }
  if (!unresolved.empty())
    result.notes.push_back(
        fmt::format("Written alike, but only running the scripts would tell: {}.",
                    fmt::join(unresolved, ", ")));
  if (!result.configuration.empty()) {
    result.verdict = Verdict::kDiverged;
    result.summary =
        fmt::format("The jobs differ in {}.", counted(std::ssize(result.configuration), "setting"));
  } else if (!unresolved.empty()) {
    result.summary =
        "What could be read is the same, but some settings come from outside the scripts.";
  } else if (result.coverage.compared == 0) {
    result.summary = "The two have no kind of setting in common.";
  } else {
    result.verdict = Verdict::kIdentical;
    result.summary = "Every setting that was compared is the same.";
  }
  return result;
}

}  // namespace numprobe
