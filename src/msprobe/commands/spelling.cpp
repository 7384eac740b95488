#include "msprobe/commands/spelling.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <libdeflate.h>

#include <chrono>
#include <ranges>

#include "base/error.h"
#include "base/json_writer.h"

namespace numprobe::msprobe {
namespace {

using Kind = DumpLeaf::Kind;
using Direction = EntryName::Direction;

std::string python_string(std::string_view text) {
  const auto holds = [&](char c) { return text.find(c) != std::string_view::npos; };
  const char quote = holds('\'') && !holds('"') ? '"' : '\'';
  std::string quoted(1, quote);
  for (const char c : text) {
    if (c == quote || c == '\\' || c == '\n' || c == '\t') quoted += '\\';
    quoted += c == '\n' ? 'n' : c == '\t' ? 't' : c;
  }
  return quoted + quote;
}

}  // namespace

std::string_view side_name(const DumpEntry& entry, const DumpLeaf& leaf) {
  const Direction direction = entry.name.direction;
  if (direction == Direction::kDebug || direction == Direction::kParametersGrad) {
    return to_string(direction);
  }
  if (leaf.side == DumpLeaf::Side::kParameter) return "parameters";
  return leaf.side == DumpLeaf::Side::kOutput ? "output" : "input";
}

std::string row_name(const DumpEntry& entry, const DumpLeaf& leaf) {
  // A name too long for a file is shortened there.
  if (leaf.data_name.starts_with(entry.full_name)) {
    return leaf.data_name.substr(0, leaf.data_name.rfind('.'));
  }
  std::string name;
  name.reserve(entry.full_name.size() + 32);
  name = entry.full_name;
  const std::string_view side = side_name(entry, leaf);
  if (side != to_string(entry.name.direction)) name.append(".").append(side);
  size_t parts = leaf.path.size();
  const bool is_lone_gradient = entry.name.direction == Direction::kParametersGrad && parts == 2 &&
                                leaf.path[1].position == 0;
  if (is_lone_gradient || p2p_field(entry, leaf, "op") != "None") --parts;
  for (size_t i = 0; i < parts; ++i) name.append(".").append(leaf.path[i].text());
  return name;
}

std::string p2p_field(const DumpEntry& entry, const DumpLeaf& tensor, std::string_view key) {
  if (tensor.path.empty() || tensor.path.back().key != "tensor") return "None";
  const DumpLeaf* const end = entry.leaves.data() + entry.leaves.size();
  for (const DumpLeaf* next = &tensor + 1; next != end && is_p2p_field(*next); ++next) {
    if (!next->path.empty() && next->path.back().key == key) return next->value;
  }
  return "None";
}

std::string dtype_text(const DumpLeaf& leaf) {
  if (leaf.kind == Kind::kNull) return std::string(kNotAvailable);
  if (leaf.kind == Kind::kTensor) return leaf.dtype;
  if (leaf.type == "torch.memory_format") return "<class 'NoneType'>";
  if (leaf.type == "ellipsis" || (leaf.type != "str" && leaf.value.starts_with('['))) {
    return leaf.type;
  }
  if (!leaf.number) return "<class 'str'>";
  if (leaf.value == "True" || leaf.value == "False") return "<class 'bool'>";
  const bool is_integer = leaf.value.find_first_not_of("-0123456789") == std::string::npos;
  return is_integer ? "<class 'int'>" : "<class 'float'>";
}

std::string shape_text(const DumpLeaf& leaf) {
  if (leaf.kind == Kind::kNull) return std::string(kNotAvailable);
  if (leaf.type == "slice") return "(3,)";
  if (leaf.type == "torch.Size") return leaf.value;
  return fmt::format("[{}]", fmt::join(leaf.shape, ", "));
}

std::string checksum_text(const DumpLeaf& leaf) {
  if (leaf.kind == Kind::kScalar) {
    return fmt::format("{:08x}", libdeflate_crc32(0, leaf.value.data(), leaf.value.size()));
  }
  return leaf.md5.empty() ? std::string(kNotAvailable) : leaf.md5;
}

std::string python_list(const std::vector<std::string_view>& items) {
  return fmt::format("[{}]", fmt::join(items | std::views::transform(python_string), ", "));
}

std::string json_string(std::string_view text) {
  LenientWriter json;
  json.value(text);
  return json.text();
}

std::string json_list(const std::vector<std::string_view>& items) {
  return fmt::format("[{}]", fmt::join(items | std::views::transform(json_string), ", "));
}

std::vector<std::string_view> frame_texts(const std::vector<DumpFrame>* stack) {
  std::vector<std::string_view> texts;
  if (stack == nullptr) return texts;
  for (const DumpFrame& frame : *stack) texts.emplace_back(frame.text);
  return texts;
}

std::filesystem::path result_path(const std::filesystem::path& folder, const std::string& name) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) {
    throw Error(fmt::format("cannot create the folder {}: {}. Choose another with -o.",
                            folder.string(), error.message()));
  }
  return folder / name;
}

std::string time_stamp() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  return fmt::format("{:%Y%m%d%H%M%S}", *localtime_r(&now, &local));
}

std::string nanosecond_stamp() {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  return std::to_string(now.count());
}

}  // namespace numprobe::msprobe
