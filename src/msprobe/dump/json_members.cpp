#include "msprobe/dump/json_members.h"

#include <fmt/format.h>
#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <memory_resource>
#include <vector>

#include "base/error.h"

namespace numprobe {
namespace {

using Kind = JsonNode::Kind;
using rapidjson::SizeType;

constexpr unsigned kFlags = rapidjson::kParseIterativeFlag | rapidjson::kParseNanAndInfFlag |
                            rapidjson::kParseNumbersAsStringsFlag;

// NOLINTBEGIN(readability-identifier-naming,bugprone-derived-method-shadowing-base-method)
class MemberCollector : public rapidjson::BaseReaderHandler<> {
 public:
  MemberCollector(const rapidjson::MemoryStream& stream, std::string_view inner,
                  const std::function<void(const JsonMember&)>& visit)
      : stream_(stream), inner_(inner), visit_(visit) {}

  bool Null() { return add(Kind::kNull, {}); }
  bool Bool(bool value) { return add(Kind::kBool, value ? "true" : "false"); }
  bool RawNumber(const char* text, SizeType size, bool /*copy*/) {
    return add(Kind::kNumber, keep(text, size));
  }
  bool String(const char* text, SizeType size, bool /*copy*/) {
    return add(Kind::kText, keep(text, size));
  }
  bool Key(const char* text, SizeType size, bool /*copy*/) {
    key_ = keep(text, size);
    if (open_.empty()) offset_ = stream_.Tell();
    return true;
  }
  bool StartObject() {
    const bool is_inner = outer_depth_ == 1 && !inner_.empty() && key_ == inner_;
    if (!open_.empty() || (outer_depth_ > 0 && !is_inner)) return open(Kind::kObject);
    ++outer_depth_;
    return true;
  }
  bool EndObject(SizeType /*members*/) {
    if (!open_.empty()) return close();
    --outer_depth_;
    return true;
  }
  bool StartArray() { return open(Kind::kArray); }
  bool EndArray(SizeType /*items*/) { return close(); }
  // NOLINTEND(readability-identifier-naming,bugprone-derived-method-shadowing-base-method)

 private:
  std::string_view keep(const char* text, size_t size) {
    char* copy = static_cast<char*>(texts_.allocate(size + 1, 1));
    std::copy_n(text, size, copy);
    return {copy, size};
  }

  void push(Kind kind, std::string_view text) {
    if (outer_depth_ == 0) throw Error("it does not hold a JSON object");
    nodes_.push_back({kind, 1, key_, text});
    key_ = {};
  }

  bool add(Kind kind, std::string_view text) {
    push(kind, text);
    return finish_value();
  }

  bool open(Kind kind) {
    if (open_.size() >= kMaxJsonNesting) {
      throw Error(fmt::format("it is nested more than {} deep", kMaxJsonNesting));
    }
    open_.push_back(nodes_.size());
    push(kind, {});
    return true;
  }

  bool close() {
    nodes_[open_.back()].extent = nodes_.size() - open_.back();
    open_.pop_back();
    return finish_value();
  }

  bool finish_value() {
    // A number at the very end of the text may have lost digits.
    if (!open_.empty() || (stream_.Peek() == '\0' && nodes_[0].kind == Kind::kNumber)) return true;
    visit_({nodes_.front(), outer_depth_ == 2, offset_});
    nodes_.clear();
    texts_.release();
    return true;
  }

  const rapidjson::MemoryStream& stream_;
  std::string_view inner_;
  const std::function<void(const JsonMember&)>& visit_;
  std::vector<std::byte> first_block_ = std::vector<std::byte>(size_t{1} << 16);
  std::pmr::monotonic_buffer_resource texts_{first_block_.data(), first_block_.size()};
  std::vector<JsonNode> nodes_;
  std::vector<size_t> open_;
  std::string_view key_;
  size_t offset_ = 0;
  int outer_depth_ = 0;  // Objects that are entered and not collected.
};

}  // namespace

const JsonNode* JsonNode::member(std::string_view name) const {
  for (const JsonNode& child : *this) {
    if (child.key == name) return &child;
  }
  return nullptr;
}

const JsonNode* JsonNode::item(size_t position) const {
  for (const JsonNode& child : *this) {
    if (position-- == 0) return &child;
  }
  return nullptr;
}

std::string_view JsonNode::text_of(std::string_view name) const {
  const JsonNode* child = member(name);
  return child != nullptr && child->kind == Kind::kText ? child->text : std::string_view();
}

bool read_json_members(std::string_view text, std::string_view inner,
                       const std::function<void(const JsonMember&)>& visit) {
  rapidjson::MemoryStream stream(text.data(), text.size());
  MemberCollector collector(stream, inner, visit);
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, collector);
  if (!result.IsError()) return true;
  // A file system can leave zeros in place of what was never written.
  if (stream.Peek() == '\0') return false;
  const auto line = std::ranges::count(text.substr(0, result.Offset()), '\n') + 1;
  throw Error(
      fmt::format("line {} is not JSON: {}", line, rapidjson::GetParseError_En(result.Code())));
}

std::string_view json_value_at(std::string_view text, size_t offset) {
  text.remove_prefix(std::min(text.find_first_not_of(": \t\r\n", offset), text.size()));
  rapidjson::MemoryStream stream(text.data(), text.size());
  rapidjson::BaseReaderHandler<> ignored;
  rapidjson::Reader().Parse<kFlags | rapidjson::kParseStopWhenDoneFlag>(stream, ignored);
  return text.substr(0, stream.Tell());
}

}  // namespace numprobe
