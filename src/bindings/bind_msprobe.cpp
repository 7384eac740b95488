// The monitors and the commands that numprobe.msprobe offers as Python functions.
#include <nanobind/stl/map.h>

#include "base/text.h"
#include "base/yaml_file.h"
#include "bindings/bindings.h"
#include "bindings/tensor_reader.h"
#include "monitor/tables.h"
#include "msprobe/commands/commands.h"
#include "msprobe/export/tensor_files.h"
#include "settings/configuration.h"

namespace numprobe {

namespace nb = nanobind;
using namespace nb::literals;

namespace {

// What a command says, and what it warns of.
using ConsoleLines = std::pair<std::vector<std::string>, std::vector<std::string>>;

msprobe::Console console_into(ConsoleLines& lines) {
  return {[&](const std::string& line) { lines.first.push_back(line); },
          [&](const std::string& line) { lines.second.push_back(line); }};
}

ConsoleLines compare_dumps(const std::filesystem::path& target, const std::filesystem::path& golden,
                           const std::filesystem::path& output,
                           const std::optional<std::filesystem::path>& stack_folder, bool is_fuzzy,
                           const std::optional<std::filesystem::path>& data_mapping,
                           bool finds_first_difference) {
  msprobe::CompareRequest request;
  request.target = target;
  request.golden = golden;
  request.output = output;
  request.stack_folder = stack_folder;
  request.mappings.is_fuzzy = is_fuzzy;
  if (data_mapping) request.mappings.data = msprobe::read_renames(*data_mapping);
  request.as_xlsx = request.is_version_8 = true;
  request.finds_first_difference = finds_first_difference;
  ConsoleLines lines;
  msprobe::compare(request, console_into(lines));
  return lines;
}

// Dicts, lists, None, and each scalar as text. `left` bounds what aliases can unfold to.
nb::object yaml_object(const YAML::Node& node, int depth, ptrdiff_t& left) {
  constexpr int kDeepest = 64;
  if (depth > kDeepest || --left < 0) refuse(node, "it is nested too deeply, or is too large");
  if (node.IsScalar()) return nb::cast(valid_utf8(node.Scalar()));
  nb::dict members;
  nb::list items;
  for (const auto& part : node) {
    if (node.IsMap()) {
      members[nb::cast(valid_utf8(part.first.Scalar()))] =
          yaml_object(part.second, depth + 1, left);
    } else {
      items.append(yaml_object(part, depth + 1, left));
    }
  }
  if (node.IsMap()) return members;
  return node.IsSequence() ? nb::object(items) : nb::none();
}

}  // namespace

void bind_msprobe(nb::module_& m) {
  using PathArgument = const std::filesystem::path&;
  m.def("compare_dumps", &compare_dumps, "target"_a, "golden"_a, "output"_a,
        "stack_folder"_a.none(), "is_fuzzy"_a, "data_mapping"_a.none(), "finds_first_difference"_a,
        nb::call_guard<nb::gil_scoped_release>());
  m.def(
      "compare_saved",
      [](PathArgument first, PathArgument second, PathArgument output) {
        ConsoleLines lines;
        msprobe::compare_saved(first, second, output, console_into(lines));
        return lines;
      },
      nb::call_guard<nb::gil_scoped_release>());
  m.def("compare_packs", [](PathArgument golden, PathArgument target, PathArgument output) {
    ConsoleLines lines;
    msprobe::check_config(golden, target, output, console_into(lines));
    return lines;
  });
  m.def("read_yaml", [](PathArgument path) {
    ptrdiff_t left = kMostYamlValues;
    return read_yaml(path, [&](const YAML::Node& root) { return yaml_object(root, 0, left); });
  });
  m.def("without_secrets", &without_secrets);
  m.def("write_npy", [](PathArgument path, nb::handle description) {
    const TensorView view = view_of_description(description);
    write_npy(path, view, view.layout.shape);
  });
  m.def("write_scalar_events",
        [](PathArgument folder, int rank, const std::string& subfolder,
           const std::map<int64_t, std::vector<std::pair<std::string, double>>>& steps) {
          EventFiles files(folder, {}, subfolder);
          for (const auto& [step, tags] : steps) files.add_scalars(rank, step, tags);
        });
}

}  // namespace numprobe
