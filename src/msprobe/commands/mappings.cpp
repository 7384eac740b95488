#include "msprobe/commands/mappings.h"

#include "base/yaml_file.h"

namespace numprobe::msprobe {
namespace {

Renames renames_in(const YAML::Node& node) {
  const std::string form = "write one 'target name: golden name' on each line";
  if (!node.IsMap() && !node.IsNull()) refuse(node, form);
  Renames renames;
  for (const auto& item : node) {
    if (!item.first.IsScalar() || !item.second.IsScalar()) refuse(item.first, form);
    const auto [known, is_new] = renames.emplace(item.first.Scalar(), item.second.Scalar());
    if (!is_new && known->second != item.second.Scalar()) {
      refuse(item.first, fmt::format("'{}' is mapped twice", known->first));
    }
  }
  return renames;
}

void add_slots(const YAML::Node& item, const std::string& kind, Renames& renames) {
  const std::vector<std::string> target = texts_under(item, "ms_" + kind);
  const std::vector<std::string> golden = texts_under(item, "pt_" + kind);
  if (target.size() != golden.size()) {
    refuse(item, fmt::format("ms_{0} lists {1} and pt_{0} {2}, but they must list equally many",
                             kind, target.size(), golden.size()));
  }
  for (size_t i = 0; i < target.size(); ++i) renames.emplace(target[i], golden[i]);
}

}  // namespace

Renames read_renames(const std::filesystem::path& file) { return read_yaml(file, renames_in); }

std::map<std::string, ApiMapping> read_api_mappings(const std::filesystem::path& file) {
  return read_yaml(file, [](const YAML::Node& root) {
    const std::string form = "write a list whose items each have ms_api and pt_api";
    if (!root.IsSequence() && !root.IsNull()) refuse(root, form);
    std::map<std::string, ApiMapping> apis;
    for (const YAML::Node& item : root) {
      if (!item.IsMap() || !item["ms_api"] || !item["pt_api"]) refuse(item, form);
      ApiMapping& api = apis[item["ms_api"].Scalar()];
      api.golden_api = item["pt_api"].Scalar();
      add_slots(item, "args", api.arguments);
      // msprobe documents one spelling and reads the other.
      add_slots(item, "outputs", api.outputs);
      add_slots(item, "output", api.outputs);
      add_slots(item, "parameters", api.parameters);
      add_slots(item, "parameters_grad", api.gradients);
    }
    return apis;
  });
}

std::map<std::string, Renames> read_layer_mappings(const std::filesystem::path& file) {
  return read_yaml(file, [](const YAML::Node& root) {
    if (!root.IsMap() && !root.IsNull()) {
      refuse(root, "write each class with the renames of its children under it");
    }
    std::map<std::string, Renames> layers;
    for (const auto& item : root) {
      const std::string& name = item.first.Scalar();
      layers[name == "Cell" ? "TopLayer" : name].merge(renames_in(item.second));
    }
    return layers;
  });
}

}  // namespace numprobe::msprobe
