#include "monitor/observation.h"

#include <algorithm>
#include <bit>

namespace numprobe {
namespace {

constexpr std::string_view kSkippedCall = "skipped";

constexpr std::array<std::pair<std::string_view, Dims Distribution::*>, 3> kCounts{
    {{"histogram", &Distribution::histogram},
     {"ranges", &Distribution::ranges},
     {"tiny", &Distribution::tiny}}};

constexpr std::array<std::pair<std::string_view, std::optional<double> Observation::*>, 3> kNumbers{
    {{"lr", &Observation::rate}, {"update", &Observation::update}, {"lost", &Observation::lost}}};

void save(Recorder& recorder, std::string_view name, std::string_view subject, Phase phase,
          std::vector<Argument> values) {
  CallStart start;
  start.kind = CallKind::kSaved;
  start.name = name;
  start.module = subject;
  start.phase = phase;
  recorder.snapshot(start, values);
}

template <typename T>
std::optional<T> scalar_in(const Call& call, std::string_view name) {
  const Slot* slot = find_slot(call.outputs, name);
  const T* value = slot != nullptr ? slot->as<T>() : nullptr;
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

}  // namespace

double Observation::share(int64_t elements) const {
  return static_cast<double>(elements) / static_cast<double>(std::max<int64_t>(summary.count, 1));
}

std::optional<double> Observation::update_ratio() const {
  return update && summary.norm > 0 ? std::optional(*update / summary.norm) : std::nullopt;
}

std::map<std::string_view, const Observation*> Observations::of(Quantity quantity) const {
  std::map<std::string_view, const Observation*> found;
  for (const Observation& one : all) {
    if (one.quantity == quantity) found[one.name] = &one;
  }
  return found;
}

void record_observations(const Observations& observations, Recorder& recorder) {
  uint64_t storage = 0;
  for (const Observation& one : observations.all) {
    if (one.is_carried) continue;
    std::vector<Argument> values;
    const auto add_tensor = [&](std::string_view name, TensorView view) -> Operand& {
      Operand& operand = values.emplace_back(Argument{name, 0, Operand{}, {}}).tensor.value();
      operand.view = std::move(view);
      operand.storage = ++storage;
      return operand;
    };
    const auto add = [&](std::string_view name, Scalar scalar) {
      values.push_back({name, 0, std::nullopt, std::move(scalar)});
    };
    Operand& tensor = add_tensor("out", {nullptr, one.dtype, Layout::row_major(one.shape)});
    tensor.shard = one.shard;
    tensor.summary = std::make_shared<Summary>(one.summary);
    if (const std::vector<uint8_t>& bits = one.distribution.directions; !bits.empty())
      add_tensor("directions", {bits.data(), DType::kUInt8, Layout::row_major({std::ssize(bits)})});
    if (one.micro_step > 0) add("micro_step", one.micro_step);
    if (one.traits != 0) add("traits", one.traits);
    for (const auto& [name, counts] : kCounts) {
      if (!(one.distribution.*counts).empty()) add(name, one.distribution.*counts);
    }
    for (const auto& [name, number] : kNumbers) {
      if (one.*number) add(name, *(one.*number));
    }
    const Phase phase = one.quantity <= Quantity::kActivation ? Phase::kForward
                        : one.quantity <= Quantity::kGradient ? Phase::kBackward
                                                              : Phase::kOptimizer;
    save(recorder, to_string(one.quantity), one.name, phase, std::move(values));
  }
  if (observations.is_skipped)
    save(recorder, kSkippedCall, "", Phase::kOptimizer, {{"out", 0, std::nullopt, true}});
}

Observations observations_in(const Step& step) {
  Observations observations{step.number, step.rank, false, step.finished, {}};
  observations.all.reserve(step.calls.size());
  for (const Call& call : step.calls) {
    observations.is_skipped = observations.is_skipped || call.name == kSkippedCall;
    const auto* const quantity = std::ranges::find(kQuantityNames, call.name);
    const Slot* out = find_slot(call.outputs, "out");
    if (quantity == kQuantityNames.end() || out == nullptr || !step.values[out->value].summary)
      continue;
    const Value& value = step.values[out->value];
    Observation& one = observations.all.emplace_back();
    one.quantity = static_cast<Quantity>(quantity - kQuantityNames.begin());
    one.name = call.module;
    one.dtype = value.dtype;
    one.shape = value.shape();
    one.shard = value.shard.copy();
    one.summary = *value.summary;
    one.micro_step = scalar_in<int64_t>(call, "micro_step").value_or(0);
    one.traits = scalar_in<int64_t>(call, "traits").value_or(0);
    for (const auto& [name, counts] : kCounts)
      one.distribution.*counts = scalar_in<Dims>(call, name).value_or(Dims{});
    for (const auto& [name, number] : kNumbers) one.*number = scalar_in<double>(call, name);
    if (const Slot* slot = find_slot(call.outputs, "directions")) {
      const Value& bits = step.values[slot->value];
      const auto* first = reinterpret_cast<const uint8_t*>(bits.content);
      if (first != nullptr && element_count(bits.shape()) == (one.summary.count + 7) / 8)
        one.distribution.directions.assign(first, first + element_count(bits.shape()));
    }
  }
  return observations;
}

bool is_first_moment(const Observation& one) {
  constexpr std::array kStates{":exp_avg", ":momentum_buffer", ":moment1", ":moments1", ":moments"};
  return std::ranges::any_of(kStates, [&](const char* state) { return one.name.ends_with(state); });
}

double sign_agreement(const Distribution& a, const Distribution& b, int64_t count) {
  int64_t unequal = 0;
  for (size_t i = 0; i < std::min(a.directions.size(), b.directions.size()); ++i)
    unequal += std::popcount(static_cast<uint8_t>(a.directions[i] ^ b.directions[i]));
  return 1 - static_cast<double>(unequal) / static_cast<double>(std::max<int64_t>(count, 1));
}

}  // namespace numprobe
