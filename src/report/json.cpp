#include "report/json.h"

#include <algorithm>
#include <limits>

#include "base/json_writer.h"

namespace numprobe {
namespace {

void write_place(JsonWriter& json, const Place& place) {
  json.key("step").value(place.step);
  json.key("rank").value(place.rank);
  json.key("phase").value(to_string(place.phase));
  json.key("module").value(place.module);
  json.key("op").value(place.op);
  json.key("source").text_or_null(place.source.brief());
  json.key("file").text_or_null(place.source.file);
  json.key("code").text_or_null(place.source.code);
  json.key("parameter").text_or_null(place.parameter);
  json.key("node").text_or_null(place.node);
  json.key("entry").text_or_null(place.entry);
  json.key("recomputed").value(place.recomputed);
  json.key("call");
  place.call == 0 ? json.null() : json.value(place.call);
}

void write_exact(JsonWriter& json, const std::optional<Difference>& exact) {
  json.key("exact");
  if (!exact) return json.null();
  json.object([&] {
    json.key("cosine").value(exact->cosine);
    json.key("distance").value(exact->distance);
    json.key("max_absolute_error").value(exact->max_absolute);
    json.key("max_relative_error").value(exact->max_relative);
    json.key("within_thousandth").value(exact->within_thousandth);
    json.key("within_five_thousandths").value(exact->within_five_thousandths);
  });
}

void write_token(JsonWriter& json, const TokenPlace& token) {
  json.key("sequence").value(token.sequence);
  json.key("position").value(token.position);
}

void write_finding(JsonWriter& json, const Finding* finding) {
  if (finding == nullptr) return json.null();
  json.object([&] {
    write_place(json, finding->place);
    json.key("cause").value(to_string(finding->cause));
    json.key("reason").value(finding->reason);
    json.key("error_in").value(finding->error_in);
    json.key("error_out").value(finding->error_out);
    json.key("error_limit").value(finding->error_limit);
    write_exact(json, finding->exact);
    json.key("victims").value(finding->victims);
    json.key("repeats").value(finding->repeats);
    json.key("script").text_or_null(finding->script);
    json.key("token");
    finding->token ? json.object([&] { write_token(json, *finding->token); }) : json.null();
  });
}

void write_item(JsonWriter& json, const MeasuredCall& call) {
  json.object([&] {
    write_place(json, call.place);
    json.key("slot").value(call.slot);
    json.key("identical").value(call.measure.state == Measure::State::kIdentical);
    json.key("non_finite_differs").value(call.measure.specials_differ);
    json.key("error_in").value(call.error_in);
    json.key("error_out").value(call.measure.relative());
    json.key("error_limit").value(call.error_limit);
    write_exact(json, call.measure.exact.copy());
  });
}

void write_coverage(JsonWriter& json, const Coverage& coverage) {
  json.key("coverage").object([&] {
    json.key("steps").value(coverage.steps);
    json.key("ranks").value(coverage.ranks);
    json.key("compared").value(coverage.compared);
    json.key("at_boundary").value(coverage.at_boundary);
    json.key("not_compared").value(coverage.not_compared);
    json.key("golden_not_compared").value(coverage.golden_not_compared);
    json.key("tensors").value(coverage.values);
    json.key("tensors_identical").value(coverage.identical);
    json.key("tensors_exact").value(coverage.exactly);
  });
}

template <std::derived_from<TensorRow> Row>
void write_item(JsonWriter& json, const Row& row) {
  json.object([&] {
    json.key("golden").text_or_null(row.golden);
    json.key("target").text_or_null(row.target);
    json.key("shape").array(row.target.empty() ? row.golden_shape : row.shape);
    json.key("distance").value(row.distance);
    json.key("relative").value(row.relative);
    json.key("cosine").value(row.cosine);
    if constexpr (std::same_as<Row, WeightRow>) {
      json.key("transposed").value(row.is_transposed);
      json.key("tied_to").text_or_null(row.tied_to);
    } else {
      json.key("step").value(row.step);
      json.key("rank").value(row.rank);
      json.key("sign_agreement").value(row.sign_agreement);
    }
  });
}

void write_item(JsonWriter& json, const SettingPair& pair) {
  json.object([&] {
    json.key("section").value(pair.section);
    json.key("key").value(pair.key());
    json.key("golden_key").text_or_null(pair.golden_key);
    pair.golden ? json.key("golden").value(*pair.golden) : json.key("golden").null();
    pair.target ? json.key("target").value(*pair.target) : json.key("target").null();
    json.key("may_explain").value(pair.may_explain);
  });
}

void write_item(JsonWriter& json, std::pair<int64_t, double> point) {
  json.object([&] {
    json.key("step").value(point.first);
    json.key("error").value(point.second);
  });
}

void write_outcome(JsonWriter& json, const RunComparison* result) {
  json.key("outcome");
  if (result == nullptr || !result->outcome) return json.null();
  json.object([&] {
    json.key("name").value(result->outcome->name);
    json.key("error").value(result->outcome->error);
    json.key("accounted").value(result->outcome->problem.empty());
    write_place(json, result->outcome->place);
  });
}

void write_tokens(JsonWriter& json, const RunComparison* result) {
  json.key("tokens");
  if (result == nullptr || !result->tokens) return json.null();
  const TokenReport& tokens = *result->tokens;
  json.object([&] {
    json.key("sequences").value(tokens.sequences);
    json.key("compared").value(tokens.tokens);
    json.key("decoded").value(tokens.decoded);
    json.key("padding").value(tokens.padding);
    json.key("boundaries").value(tokens.boundaries);
    json.key("flips").value(tokens.flips);
    json.key("nearest_to_limit").value(tokens.nearest_to_limit);
    json.key("affects").text_or_null(!tokens.affects_prefill   ? ""
                                     : *tokens.affects_prefill ? "prefill"
                                                               : "decode");
    json.key("parted").array(tokens.parted, [&](const TokenPlace& token) {
      json.object([&] { write_token(json, token); });
    });
    json.key("logits").array(tokens.outputs, [&](const TokenReport::OutputError& output) {
      json.object([&] {
        write_token(json, output.token);
        json.key("step").value(output.step);
        json.key("error").value(double{output.error});
        json.key("rms").value(double{output.per_element});
      });
    });
  });
}

void write_following(JsonWriter& json, const RunComparison* result) {
  const FollowedReport none;
  const FollowedReport& report = result != nullptr && result->followed ? *result->followed : none;
  json.key("ranking").array(report.ranking, [&](const OwnError& own) {
    json.object([&] {
      json.key("module").value(own.module);
      // JSON has no infinity, and a ranking must stay one of numbers.
      json.key("error").value(std::min(own.error, std::numeric_limits<double>::max()));
      json.key("phase").value(to_string(own.phase));
      json.key("step").value(own.step);
      json.key("faulty").value(own.is_faulty);
    });
  });
  json.key("followed");
  if (&report == &none) return json.null();
  json.object([&] {
    json.key("substitute").array(report.substitutes);
    json.key("confirmed").value(report.is_confirmed);
    json.key("substituted").array(report.substituted, [&](const Finding& one) {
      write_finding(json, &one);
    });
    json.key("free_calls").value(report.free_calls);
  });
}

void write_opening(JsonWriter& json, const auto& result, const std::optional<Finding>& culprit) {
  json.key("verdict").value(to_string(result.verdict));
  json.key("summary").value(result.summary);
  write_finding(json.key("culprit"), culprit ? &*culprit : nullptr);
}

void write_opening(JsonWriter& json, const auto& result, const std::vector<Finding>& culprits) {
  write_opening(json, result, culprits.empty() ? std::nullopt : std::optional(culprits.front()));
  json.key("culprits").array(culprits, [&](const Finding& one) { write_finding(json, &one); });
}

void write_remarks(JsonWriter& json, const auto& result) {
  json.key("notes").array(result.notes);
  json.key("advice").array(result.advice);
}

// What was read of a single run, and what is to be said about that.
void write_extent(JsonWriter& json, const auto& result, auto tensors) {
  json.key("run").value(result.run);
  json.key("coverage").object([&] {
    json.key("steps").value(result.steps);
    json.key("ranks").value(result.ranks);
    json.key("tensors").value(tensors);
  });
  write_remarks(json, result);
}

}  // namespace

std::string to_json(const Health& result) {
  JsonWriter json;
  json.object([&] {
    write_opening(json, result, result.culprit());
    json.key("alerts").array(result.alerts, [&](const Alert& alert) {
      json.object([&] {
        const Place place = alert.place();
        json.key("kind").value(to_string(alert.kind));
        json.key("step").value(alert.step);
        json.key("micro_step").value(alert.micro_step);
        json.key("rank").value(alert.rank);
        json.key("quantity").value(to_string(alert.quantity));
        json.key("name").value(alert.name);
        json.key("module").value(place.module);
        json.key("parameter").text_or_null(place.parameter);
        json.key("reason").value(alert.reason);
      });
    });
    json.key("more_alerts").value(result.more_alerts);
    write_extent(json, result, result.tensors);
  });
  return json.text();
}

// Every kind has all the keys, with empty lists for what it lacks.
std::string to_json(const AnyComparison& any) {
  JsonWriter json;
  const auto list = [&](std::string_view key, const auto& items_of) {
    json.key(key);
    std::visit(
        [&](const auto& own) {
          if constexpr (requires { items_of(own); }) {
            json.array(items_of(own), [&](const auto& item) { write_item(json, item); });
          } else {
            json.array(std::span<const int>());
          }
        },
        any.own);
  };
  json.object([&] {
    const Comparison& result = any.common();
    write_opening(json, result, result.culprits);
    json.key("more_culprits").value(result.more_culprits);
    json.key("golden").value(result.golden);
    json.key("target").value(result.target);
    write_coverage(json, result.coverage);
    write_remarks(json, result);
    write_outcome(json, std::get_if<RunComparison>(&any.own));
    write_tokens(json, std::get_if<RunComparison>(&any.own));
    write_following(json, std::get_if<RunComparison>(&any.own));
    list("calls", [](const auto& own) -> decltype((own.calls)) { return own.calls; });
    list("parameters",
         [](const auto& own) -> decltype((own.parameters)) { return own.parameters; });
    list("configuration",
         [](const auto& own) -> decltype((own.configuration)) { return own.configuration; });
    list("course", [](const auto& own) -> decltype((own.course)) { return own.course; });
  });
  return json.text();
}

std::string to_json(const NanSearch& result) {
  JsonWriter json;
  json.object([&] {
    write_opening(json, result, result.culprit);
    json.key("chain").array(result.chain, [&](const ChainLink& link) {
      json.object([&] {
        write_place(json, link.place);
        json.key("event").value(link.event);
        json.key("operands").array(link.operands);
        json.key("passed_before").value(link.passed_before);
      });
    });
    write_extent(json, result, result.values);
  });
  return json.text();
}

std::string to_json(const CheckReport& result) {
  JsonWriter json;
  json.object([&] {
    write_opening(json, result, result.culprits);
    json.key("run").value(result.run);
    json.key("coverage").object([&] {
      json.key("calls").value(result.calls);
      json.key("checked").value(result.checked);
      json.key("replayed").value(result.replayed);
      json.key("recorded").value(result.recorded);
      json.key("skipped").value(result.calls - result.checked);
    });
    json.key("skipped").object([&] {
      for (const auto& [reason, calls] : result.skipped) json.key(reason).value(calls);
    });
    write_remarks(json, result);
  });
  return json.text();
}

std::string to_json(const Sensitivity& result) {
  JsonWriter json;
  json.object([&] {
    write_opening(json, result, result.culprit);
    json.key("run").value(result.run);
    json.key("perturbation").text_or_null(result.perturbation);
    json.key("ranking").array(result.ranking, [&](const SensitiveCall& one) {
      json.object([&] {
        write_place(json, one.place);
        json.key("score").value(one.reaction.score);
        json.key("threshold").value(one.reaction.threshold);
        json.key("change_in").value(one.reaction.change_in);
        json.key("change_out").value(one.reaction.change_out);
        json.key("calls").value(one.calls);
        json.key("above").value(one.above);
      });
    });
    json.key("coverage").object([&] {
      json.key("steps").value(result.steps);
      json.key("calls").value(result.calls);
    });
    write_remarks(json, result);
  });
  return json.text();
}

std::string failure_json(std::string_view verdict, std::string_view message) {
  JsonWriter json;
  json.object([&] {
    json.key("verdict").value(verdict);
    json.key("summary").value(message);
    json.key("culprit").null();
  });
  return json.text();
}

}  // namespace numprobe
