// stack.json and construct.json: where each call was made.

#include <charconv>

#include "base/file.h"
#include "msprobe/dump/dump_file.h"
#include "msprobe/dump/json_members.h"

namespace numprobe {
namespace {

namespace fs = std::filesystem;
using Json = JsonNode::Kind;

void read_if_present(const fs::path& path, const std::function<void(const JsonNode&)>& visit) {
  if (std::error_code ignored; !fs::exists(path, ignored)) return;
  read_input(path, [&](std::string_view text) {
    read_json_members(text, "", [&](const JsonMember& member) { visit(member.value); });
  });
}

std::string_view take_until(std::string_view& text, std::string_view separator) {
  const std::string_view before = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(before.size() + separator.size(), text.size()));
  return before;
}

// "File model.py, line 10, in forward, \n return self.fc(x)"
DumpFrame parse_frame(std::string_view text) {
  DumpFrame frame;
  frame.text = text;
  take_until(text, "File ");
  frame.file = take_until(text, ", line ");
  const std::string_view line = take_until(text, ", in ");
  std::from_chars(line.begin(), line.end(), frame.line);
  frame.function = take_until(text, ",");
  frame.code = text.substr(std::min(text.find_first_not_of(" \n"), text.size()));
  return frame;
}

}  // namespace

const std::vector<DumpFrame>* DumpStacks::find(const std::string& entry) const {
  const auto found = by_entry.find(entry);
  return found == by_entry.end() ? nullptr : &stacks[found->second];
}

DumpStacks read_msprobe_stacks(const fs::path& folder) {
  DumpStacks all;
  read_if_present(folder / "stack.json", [&](const JsonNode& member) {
    // Either "id": [[names], [frames]] or "name": [frames].
    const JsonNode* names = member.item(0);
    const bool is_grouped = names != nullptr && names->kind == Json::kArray;
    const JsonNode* frames = is_grouped ? member.item(1) : &member;
    if (frames == nullptr) return;
    if (is_grouped) {
      for (const JsonNode& name : *names) all.by_entry.emplace(name.text, all.stacks.size());
    } else {
      all.by_entry.emplace(member.key, all.stacks.size());
    }
    std::vector<DumpFrame>& stack = all.stacks.emplace_back();
    for (const JsonNode& frame : *frames) stack.push_back(parse_frame(frame.text));
  });
  return all;
}

DumpParents read_msprobe_parents(const fs::path& folder) {
  DumpParents parents;
  read_if_present(folder / "construct.json", [&](const JsonNode& member) {
    // Megatron's count of micro steps is no call.
    if (member.kind == Json::kNumber) return;
    // Under Megatron it is a list of the parent and the micro step.
    const JsonNode* first = member.item(0);
    parents[std::string(member.key)] = first != nullptr ? first->text : member.text;
  });
  return parents;
}

}  // namespace numprobe
