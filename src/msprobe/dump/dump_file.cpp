#include "msprobe/dump/dump_file.h"

#include <fmt/format.h>

#include <charconv>

#include "base/error.h"
#include "base/file.h"
#include "msprobe/dump/json_members.h"

namespace numprobe {
namespace {

using Json = JsonNode::Kind;
using Side = DumpLeaf::Side;

// Some releases write "nan" and "inf" as text.
std::optional<double> number_in(const JsonNode& node) {
  if (node.kind == Json::kBool) return node.text == "true" ? 1 : 0;
  double number = 0;
  const auto [end, error] = std::from_chars(node.text.begin(), node.text.end(), number);
  return error == std::errc() && end == node.text.end() ? std::optional(number) : std::nullopt;
}

std::string python_text(const JsonNode& node) {
  if (node.kind == Json::kNull) return "None";
  if (node.kind == Json::kBool) return node.text == "true" ? "True" : "False";
  if (node.kind == Json::kNumber && node.text == "NaN") return "nan";
  if (node.kind == Json::kNumber && node.text.ends_with("Infinity")) {
    return node.text.starts_with('-') ? "-inf" : "inf";
  }
  if (node.kind != Json::kArray) return std::string(node.text);
  std::string items;
  for (const JsonNode& item : node) items += (items.empty() ? "" : ", ") + python_text(item);
  return '[' + items + ']';
}

Dims shape_of(const JsonNode& sizes) {
  Dims shape;
  for (const JsonNode& size : sizes) {
    int64_t number = -1;
    std::from_chars(size.text.begin(), size.text.end(), number);
    shape.push_back(number);
  }
  if (!within_limits(shape)) {
    throw Error(
        fmt::format("the shape {:.60} is not valid, or past the limits", python_text(sizes)));
  }
  return shape;
}

void read_tensor(const JsonNode& node, DumpLeaf& leaf) {
  leaf.kind = DumpLeaf::Kind::kTensor;
  for (const JsonNode& field : node) {
    if (field.key == "type") {
      leaf.type = field.text;
    } else if (field.key == "dtype") {
      leaf.dtype = field.text;
    } else if (field.key == "shape") {
      leaf.shape = shape_of(field);
    } else if (field.key == "Max") {
      leaf.max = number_in(field);
      leaf.has_integer_extremes = field.kind == Json::kNumber &&
                                  field.text.find_first_not_of("-0123456789") == field.text.npos;
    } else if (field.key == "Min") {
      leaf.min = number_in(field);
    } else if (field.key == "Mean") {
      leaf.mean = number_in(field);
    } else if (field.key == "Norm") {
      leaf.norm = number_in(field);
    } else if (field.key == "requires_grad" && field.kind == Json::kBool) {
      leaf.requires_grad = field.text == "true";
    } else if (field.key == "md5") {
      leaf.md5 = field.text;
    } else if (field.key == "data_name" && field.text != "-1") {
      leaf.data_name = field.text;
    }
  }
}

void read_scalar(const JsonNode& node, DumpLeaf& leaf) {
  leaf.kind = DumpLeaf::Kind::kScalar;
  const JsonNode* value = &node;
  if (node.kind == Json::kObject) {
    leaf.type = node.text_of("type");
    for (const std::string_view key : {"group_ranks", "format", "value"}) {
      if (const JsonNode* field = node.member(key)) value = field;
    }
  }
  leaf.value = python_text(*value);
  if (value->kind != Json::kText) leaf.number = number_in(*value);
}

// What a user's dict holds is wrapped, so a bare text under these keys marks a record of msprobe's.
bool is_tensor(const JsonNode& node) {
  return !node.text_of("dtype").empty() && node.member("shape") != nullptr;
}

void add_leaves(const JsonNode& node, Side side, std::vector<DumpLeaf::Index>& path,
                std::vector<DumpLeaf>& leaves) {
  const bool is_object = node.kind == Json::kObject;
  const bool holds_tensor = is_object && is_tensor(node);
  if (node.kind == Json::kArray || (is_object && !holds_tensor && node.text_of("type").empty())) {
    int position = 0;
    for (const JsonNode& child : node) {
      path.push_back({std::string(child.key), is_object ? -1 : position++});
      add_leaves(child, side, path, leaves);
      path.pop_back();
    }
    return;
  }
  DumpLeaf& leaf = leaves.emplace_back();
  leaf.side = side;
  leaf.path = path;
  if (holds_tensor) {
    read_tensor(node, leaf);
  } else if (node.kind != Json::kNull) {
    read_scalar(node, leaf);
  }
}

std::optional<Side> side_named(std::string_view key) {
  if (key == "input_args" || key == "input") return Side::kInput;
  if (key == "input_kwargs") return Side::kKeyword;
  if (key == "parameters") return Side::kParameter;
  return key == "output" ? std::optional(Side::kOutput) : std::nullopt;
}

// `leaves` is scratch space, so that each entry allocates its own once.
DumpEntry read_entry(const JsonMember& member, std::vector<DumpLeaf>& leaves) {
  const JsonNode& node = member.value;
  DumpEntry entry{std::string(node.key), EntryName::parse(node.key), false, {}, member.offset};
  std::vector<DumpLeaf::Index> path;
  leaves.clear();
  if (entry.name.direction == EntryName::Direction::kDebug) {
    add_leaves(node, Side::kOutput, path, leaves);
  } else if (entry.name.direction == EntryName::Direction::kParametersGrad) {
    add_leaves(node, Side::kParameter, path, leaves);
  } else {
    for (const JsonNode& field : node) {
      if (const std::optional<Side> side = side_named(field.key)) {
        add_leaves(field, *side, path, leaves);
      }
      if (field.key == "is_recompute") entry.is_recompute = field.text == "true";
    }
  }
  entry.leaves.assign(std::move_iterator(leaves.begin()), std::move_iterator(leaves.end()));
  return entry;
}

// Early releases do not state it.
std::string framework_of(const std::vector<DumpEntry>& entries) {
  for (const DumpEntry& entry : entries) {
    for (const DumpLeaf& leaf : entry.leaves) {
      if (leaf.type.starts_with("mindspore.")) return "mindspore";
      if (leaf.type.starts_with("torch.")) return "pytorch";
    }
  }
  return "pytorch";
}

}  // namespace

std::filesystem::path MsprobeDump::tensor_file(const DumpLeaf& leaf) const {
  if (leaf.data_name.empty()) return {};
  // The folder that dump.json states is stale once a dump is moved, and no name may lead out of it.
  return folder / "dump_tensor_data" / std::filesystem::path(leaf.data_name).filename();
}

MsprobeDump read_msprobe_dump(const std::filesystem::path& path) {
  MsprobeDump dump;
  dump.folder = path.parent_path();
  std::vector<DumpLeaf> leaves;
  read_input(path, [&](std::string_view text) {
    dump.is_cut_off = !read_json_members(text, "data", [&](const JsonMember& member) {
      if (member.is_inner) {
        dump.entries.push_back(read_entry(member, leaves));
        return;
      }
      if (member.value.key == "task") dump.task = member.value.text;

      if (member.value.key == "framework") dump.framework = member.value.text;
    });
  });
  if (dump.task.empty() && dump.entries.empty() && !dump.is_cut_off) {
    throw Error(fmt::format("{} has no \"task\" and no \"data\": give msprobe's dump.json.",
                            path.string()));
  }
  if (dump.framework.empty()) dump.framework = framework_of(dump.entries);
  return dump;
}

}  // namespace numprobe
