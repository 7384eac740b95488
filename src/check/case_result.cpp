#include "check/case_result.h"

#include <rapidjson/document.h>

#include <cmath>

#include "base/json_writer.h"

namespace numprobe {
namespace {

const rapidjson::Value& member_of(const rapidjson::Value& object, const char* key) {
  static const rapidjson::Value kNull;
  return object.IsObject() && object.HasMember(key) ? object[key] : kNull;
}

std::string text_in(const rapidjson::Value& object, const char* key) {
  const rapidjson::Value& value = member_of(object, key);
  return value.IsString() ? value.GetString() : "";
}

std::optional<double> number_of(const rapidjson::Value& value) {
  return value.IsNumber() ? std::optional(value.GetDouble()) : std::nullopt;
}

std::span<const rapidjson::Value> items_in(const rapidjson::Value& object, const char* key) {
  const rapidjson::Value& value = member_of(object, key);
  return value.IsArray() ? std::span(value.Begin(), value.Size())
                         : std::span<const rapidjson::Value>();
}

}  // namespace

std::string CaseResult::line() const {
  JsonWriter json;
  json.object([&] {
    json.key("task").value(task);
    json.key("skipped").value(skipped);
    json.key("judged_recorded").value(judged_recorded);
    json.key("is_own_reference").value(is_own_reference);
    json.key("script").value(script);
    if (flaw) {
      json.key("cause").value(to_string(flaw->cause));
      json.key("reason").value(flaw->reason);
      json.key("error").value(flaw->error);
      json.key("limit").value(flaw->limit);
    }
    if (node) {
      json.key("op").value(node->op);
      json.key("module").value(node->module);
      json.key("file").value(node->source.file);
      json.key("line").value(int64_t{node->source.line});
      json.key("code").value(node->source.code);
    }
    json.key("figures").array(figures, [&](const ResultFigures& one) {
      json.object([&] {
        json.key("reference_dtype").value(one.reference_dtype);
        json.key("dtype").value(one.dtype);
        json.key("shape").value(one.shape);
        json.key("numbers").array(one.numbers);
        json.key("is_flawed").value(one.is_flawed);
      });
    });
  });
  std::string text = json.text();
  std::erase(text, '\n');
  return text + '\n';
}

std::optional<CaseResult> CaseResult::parse(std::string_view line) {
  rapidjson::Document json;
  json.Parse<rapidjson::kParseIterativeFlag | rapidjson::kParseFullPrecisionFlag>(line.data(),
                                                                                  line.size());
  if (json.HasParseError() || text_in(json, "task").empty()) return std::nullopt;
  CaseResult outcome{text_in(json, "task"),
                     text_in(json, "skipped"),
                     {},
                     member_of(json, "judged_recorded").IsTrue(),
                     member_of(json, "is_own_reference").IsTrue(),
                     text_in(json, "script"),
                     {}};
  for (uint8_t number = 0; number <= static_cast<uint8_t>(Cause::kLast); ++number) {
    if (to_string(Cause{number}) != text_in(json, "cause")) continue;
    outcome.flaw = {Cause{number}, text_in(json, "reason"), "", number_of(member_of(json, "error")),
                    number_of(member_of(json, "limit"))};
  }
  if (const rapidjson::Value& number = member_of(json, "line"); number.IsUint()) {
    outcome.node = {text_in(json, "op"),
                    text_in(json, "module"),
                    {text_in(json, "file"), number.GetUint(), text_in(json, "code")}};
  }
  for (const rapidjson::Value& one : items_in(json, "figures")) {
    outcome.figures.push_back({text_in(one, "reference_dtype"),
                               text_in(one, "dtype"),
                               text_in(one, "shape"),
                               {},
                               member_of(one, "is_flawed").IsTrue()});
    for (const rapidjson::Value& number : items_in(one, "numbers"))
      outcome.figures.back().numbers.push_back(number_of(number).value_or(NAN));
  }
  return outcome;
}

}  // namespace numprobe
