#include "settings/configuration.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/json_text.h"
#include "base/text.h"
#include "base/yaml_file.h"

namespace numprobe {
namespace {

constexpr size_t kMaxSettingsBytes = size_t{16} << 20;
constexpr int kMaxYamlDepth = 32;

template <size_t N>
bool matches_any(const std::array<const char*, N>& patterns, const std::string& text) {
  return std::ranges::any_of(
      patterns, [&](const char* pattern) { return fnmatch(pattern, text.c_str(), 0) == 0; });
}

bool is_option(std::string_view word) {
  const size_t letter = word.find_first_not_of('-');
  return letter > 0 && letter <= 2 && std::isalpha(static_cast<unsigned char>(word[letter])) != 0;
}

// Aliases can make a small file stand for a huge tree, so the nodes are counted.
void flatten(const YAML::Node& node, const std::string& key, int depth, size_t& nodes,
             Settings& settings) {
  if (depth > kMaxYamlDepth || ++nodes > kMostYamlValues)
    refuse(node, "it is nested over 32 deep, or has over 1,000,000 values");
  const auto below = [&](const std::string& part) { return key.empty() ? part : key + '.' + part; };
  if (node.IsMap()) {
    if (const YAML::Node merged = node["<<"]) flatten(merged, key, depth + 1, nodes, settings);
    for (const auto& entry : node) {
      if (entry.first.Scalar() != "<<")
        flatten(entry.second, below(entry.first.Scalar()), depth + 1, nodes, settings);
    }
  } else if (node.IsSequence()) {
    std::vector<std::string> plain;
    for (size_t i = 0; i < node.size(); ++i) {
      if (node[i].IsScalar()) {
        plain.push_back(node[i].Scalar());
        ++nodes;
      } else {
        flatten(node[i], below(std::to_string(i)), depth + 1, nodes, settings);
      }
    }
    if (key.ends_with("betas") && plain.size() == 2) {
      for (size_t i = 0; i < 2; ++i)
        settings[fmt::format("{}{}", key.substr(0, key.size() - 1), i + 1)] = plain[i];
    } else if (!plain.empty())
      settings[key] = without_secrets(key, fmt::format("{}", fmt::join(plain, " ")));
  } else if (!key.empty()) {
    settings[key] = node.IsNull() ? "null" : without_secrets(key, node.Scalar());
  }
}

// YAML's own parser refuses some JSON, such as an escaped emoji.
YAML::Node node_of(const rapidjson::Value& json, int depth, size_t& nodes) {
  if (depth > kMaxYamlDepth || ++nodes > kMostYamlValues)
    throw Error("it is nested over 32 deep, or has over 1,000,000 values.");
  if (json.IsString()) return YAML::Node(std::string(json.GetString(), json.GetStringLength()));
  if (json.IsBool()) return YAML::Node(json.GetBool());
  YAML::Node node(json.IsObject()  ? YAML::NodeType::Map
                  : json.IsArray() ? YAML::NodeType::Sequence
                                   : YAML::NodeType::Null);
  if (json.IsObject()) {
    for (const auto& member : json.GetObject())
      node.force_insert(node_of(member.name, depth, nodes),
                        node_of(member.value, depth + 1, nodes));
  } else if (json.IsArray()) {
    for (const rapidjson::Value& item : json.GetArray())
      node.push_back(node_of(item, depth + 1, nodes));
  }
  return node;
}

Configuration read_json_settings(std::string_view text) {
  const rapidjson::Document document = parse_json_as_typed(text);
  if (!document.IsObject()) throw Error("it is no mapping of names to values.");
  size_t nodes = 0;
  const YAML::Node root = node_of(document, 0, nodes);
  Settings settings;
  flatten(root, "", 0, nodes = 0, settings);
  return {{"argument", std::move(settings)}};
}

}  // namespace

Configuration configuration_of(const Trace& trace) {
  Configuration configuration;
  for (const auto& [fact, value] : trace.facts()) {
    const size_t space = fact.find(' ', kSettingFact.size());
    if (!fact.starts_with(kSettingFact) || space == std::string_view::npos) continue;
    const std::string section(fact.substr(kSettingFact.size(), space - kSettingFact.size()));
    configuration[section][std::string(fact.substr(space + 1))] = value;
  }
  return configuration;
}

bool is_numerical_variable(std::string_view name) {
  // clang-format off
  constexpr std::array kAllowed{
      "[HN]CCL_DETERMINISTIC", "[HN]CCL_ALGO", "NCCL_PROTO", "NCCL_NVLS_ENABLE", "HCCL_INTRA_*_ENABLE",
      "HCCL_OP_EXPANSION_MODE", "LCCL_DETERMINISTIC", "CLOSE_MATMUL_K_SHIFT", "ATB_MATMUL_SHUFFLE_K_ENABLE",
      "ASCEND_LAUNCH_BLOCKING", "ASCEND_RT_VISIBLE_DEVICES", "INF_NAN_MODE_*", "TASK_QUEUE_ENABLE",
      "MULTI_STREAM_MEMORY_REUSE", "CUDA_LAUNCH_BLOCKING", "CUDA_VISIBLE_DEVICES",
      "CUDA_DEVICE_MAX_CONNECTIONS", "CUBLAS_WORKSPACE_CONFIG", "NVIDIA_TF32_OVERRIDE",
      "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "TORCH_BLAS_PREFER_*", "TORCH_CUDNN_V8_API_*", "TORCHDYNAMO_DISABLE",
      "TORCH_COMPILE_DISABLE", "NVTE_ALLOW_NONDETERMINISTIC_ALGO", "NVTE_F*_ATTN", "FLASH_ATTENTION_DETERMINISTIC",
      "PYTORCH_ENABLE_MPS_FALLBACK", "ATEN_CPU_CAPABILITY", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "MKL_CBWR",
      "MKL_ENABLE_INSTRUCTIONS", "OPENBLAS_NUM_THREADS", "ONEDNN_MAX_CPU_ISA", "*DNN*_DEFAULT_FPMATH_MODE",
      "XLA_USE_BF16", "XLA_DOWNCAST_BF16", "MS_ASCEND_CHECK_OVERFLOW_MODE", "MS_ENABLE_ACLNN", "MS_JIT",
      "MS_DISABLE_INTERNAL_KERNELS_LIST", "PYTHONHASHSEED", "WORLD_SIZE", "RANK_SIZE"};
  // clang-format on
  return matches_any(kAllowed, std::string(name));
}

Settings numerical_environment() {
  Settings settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('='));
    if (is_numerical_variable(name)) settings[std::string(name)] = text.substr(name.size() + 1);
  }
  return settings;
}

std::string without_secrets(std::string_view key, std::string value) {
  // clang-format off
  constexpr std::array kKeys{"*token", "*secret*", "*passw*", "*pwd*", "*pass", "*credential*", "*key", "*key_id",
                             "*auth", "*auth_*", "*authorization*", "*cookie*", "*webhook*", "ak", "sk", "*_[as]k"};
  constexpr std::array kValues{"*://*@*", "*://*[?]*=*", "hf_????????????????????*", "sk-????????????????*",
                               "gh?_????????????????????*", "*Bearer *"};
  // clang-format on
  std::string name = lowercase(key.substr(key.rfind('.') + 1));
  std::ranges::replace(name, '-', '_');
  if (!matches_any(kKeys, name) && !matches_any(kValues, value)) return value;
  // Enough bits to tell two values apart, and too few to confirm a guess of a credential.
  return fmt::format("(withheld #{:06x})", checksum(std::as_bytes(std::span(value))) >> 8);
}

Settings options_in(std::span<const std::string> words) {
  Settings settings;
  std::string key;
  bool has_value = false;
  int positionals = 0;
  std::map<std::string, int> repeats;
  // The last of a repeated option has its plain name, as most programs go by that one.
  const auto set = [&](const std::string& name, std::string value) {
    if (const int earlier = repeats[name]++; earlier > 0)
      settings[fmt::format("{} (earlier {})", name, earlier)] =
          without_secrets(name, settings[name]);
    settings[name] = std::move(value);
  };
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    const size_t start = word.find_first_not_of("-+");
    const bool is_assignment =
        equals != std::string::npos && start < equals && word.find_first_of("/: {") > equals;
    if (is_assignment && (is_option(word) || key.empty() || has_value)) {
      set(word.substr(start, equals - start), word.substr(equals + 1));
      key.clear();
    } else if (is_option(word)) {
      key = word.substr(start);
      set(key, "true");
      has_value = false;
    } else if (word.ends_with(".py")) {
      key.clear();
    } else if (!key.empty()) {
      std::string& value = settings[key];
      (std::exchange(has_value, true) ? value.append(" ") : value.erase()).append(word);
    } else if (&word != words.data()) {
      settings[fmt::format("positional {}", ++positionals)] = word;
    }
  }
  for (auto& [name, value] : settings) value = without_secrets(name, std::move(value));
  return settings;
}

Configuration read_settings_file(const std::filesystem::path& path) {
  const Mapping file = map_input(path);
  const std::string_view text = text_of(file);
  const std::string extension = lowercase(path.extension().string());
  try {
    if (text.size() > kMaxSettingsBytes) throw Error("it is larger than 16 MiB");
    if (extension != ".yaml" && extension != ".yml" && extension != ".json") {
      if (text.find('\0') != std::string_view::npos) throw Error("it is not UTF-8 text");
      Configuration script = read_shell_script(text);
      if (script["argument"].empty()) throw Error("it has no command with options such as --lr");
      return script;
    }
  } catch (const Error& cause) {
    throw Error(fmt::format("{}: {}.", path.string(), cause.what()));
  }
  if (extension == ".json") return naming_file(path, [&] { return read_json_settings(text); });
  return read_yaml_documents(path, [](const std::vector<YAML::Node>& documents) {
    Settings settings;
    size_t nodes = 0;
    int count = 0;
    for (const YAML::Node& root : documents) {
      if (root.IsNull()) continue;
      if (!root.IsMap()) refuse(root, "it is no mapping of names to values");
      flatten(root, ++count == 1 ? "" : fmt::format("document {}", count), 0, nodes, settings);
    }
    if (count == 0) refuse(YAML::Node(), "it is no mapping of names to values");
    return Configuration{{"argument", std::move(settings)}};
  });
}

}  // namespace numprobe
