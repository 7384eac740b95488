#include "monitor/monitor.h"

#include <fmt/format.h>

#include "base/json_text.h"
#include "kernels/checksum.h"
#include "kernels/row_major_reader.h"
#include "kernels/summarize.h"

namespace numprobe {
namespace {

constexpr size_t kMostObservations = size_t{1} << 19;
constexpr int kMostWarnings = 10;
constexpr int kMostRequests = 3;

// To see how much of an update a narrow type loses.
bool is_sampled(const Observation& one) {
  using enum Quantity;
  return (one.quantity == kWeight || one.quantity == kInitialWeight || one.quantity == kGradient) &&
         info(one.dtype).roundoff > info(DType::kFloat32).roundoff;
}

std::optional<double> share_lost(const Observation& before, const Observation& gradient,
                                 const Observation& after) {
  if (before.sample.size() != after.sample.size() || gradient.sample.size() != after.sample.size())
    return std::nullopt;
  double with_gradient = 0;
  double unmoved = 0;
  for (size_t i = 0; i < after.sample.size(); ++i) {
    if (gradient.sample[i] == 0) continue;
    ++with_gradient;
    unmoved += before.sample[i] == after.sample[i] ? 1 : 0;
  }
  return with_gradient > 0 ? std::optional(unmoved / with_gradient) : std::nullopt;
}

}  // namespace

Monitor::Monitor(Recorder& recorder, const std::filesystem::path& run, std::string_view options)
    : recorder_(recorder),
      options_(MonitorOptions::from_json(options)),
      control_(run),
      include_(options_.include),
      exclude_(options_.exclude),
      rules_(options_.alerts) {
  if (!recorder.is_open()) return;
  recorder.add_fact("monitor", json_without(options, {"include", "exclude"}));
  control_.clear();
  choose_step();
}

bool Monitor::wants(Quantity quantity, std::string_view name) {
  if (!recorder_.is_active() || !wants(quantity)) return false;
  Call call;
  call.module = name.substr(0, name.find(':'));
  return quantity == Quantity::kCommunication ||
         ((include_.empty() || include_.matches(call)) && !exclude_.matches(call));
}

std::optional<Observation> Monitor::measure(Quantity quantity, std::string name,
                                            const Operand& tensor) {
  if (tensor.storage == 0 || tensor.view.dtype == DType::kOpaque) return std::nullopt;
  Observation one;
  const auto last = last_weights_.find(name);
  if (quantity == Quantity::kInitialWeight && last != last_weights_.end() &&
      last->second.shape == tensor.view.layout.shape && last->second.dtype == tensor.view.dtype) {
    one = std::move(last_weights_.extract(last).mapped());
    one.quantity = quantity;
    one.update = one.lost = std::nullopt;
    one.is_carried = true;
    return one;
  }
  one.quantity = quantity;
  one.name = std::move(name);
  one.dtype = tensor.view.dtype;
  one.shape = tensor.view.layout.shape;
  one.shard = tensor.shard;
  if (tensor.submit) {
    using enum DeviceQueue::Payload;
    queue_ = tensor.queue;
    one.ticket = tensor.submit(needs_elements()  ? kWhole
                               : is_sampled(one) ? kSample
                                                 : kNone,
                               tensor);
    return one;
  }
  const TensorView host = tensor.host_view();
  one.summary = summarize(host, recorder_.workers(), one.shard ? &*one.shard : nullptr);
  read_elements(one, host);
  return one;
}

void Monitor::read_elements(Observation& one, const TensorView& elements) const {
  DistributionRequest request = options_.distribution;
  request.directions =
      request.directions && (one.quantity == Quantity::kGradient ||
                             (one.quantity == Quantity::kMoment && options_.first_directions));
  if (!request.is_empty())
    one.distribution = distribution_of(elements, request, recorder_.workers());
  if (options_.checksum) one.summary.checksum = crc32_as_floats(elements);
  if (is_sampled(one)) one.sample = sample_of(elements);
}

void Monitor::add(Observation observation) {
  if (step_.all.size() >= kMostObservations) {
    recorder_.add_gap("tensors past 524,288 in one step, not monitored", observation.name);
    return;
  }
  const int64_t earlier =
      occurrences_[{observation.quantity, observation.name, observation.micro_step}]++;
  if (observation.quantity == Quantity::kUnreducedGradient) {
    observation.micro_step = earlier;
  } else if (earlier > 0) {
    observation.name += fmt::format("#{}", earlier);
  }
  if (observation.ticket) awaited_[*observation.ticket] = step_.all.size();
  step_.all.push_back(std::move(observation));
  if (needs_elements()) collect(false);  // Or they would pile up on the host.
}

void Monitor::collect(bool waits) {
  if (awaited_.empty()) return;
  queue_->collect(waits, [&](const Arrival& arrival) {
    const auto place = awaited_.extract(arrival.ticket);
    if (place.empty()) return;
    Observation& one = step_.all[place.mapped()];
    one.ticket.reset();
    one.summary = arrival.summary;
    const TensorView& elements = arrival.elements;
    if (needs_elements()) {
      read_elements(one, elements);
    } else if (elements.data != nullptr) {
      one.sample = read_numbers(elements, 0, element_count(elements.layout.shape));
    }
  });
  if (!waits) return;
  awaited_.clear();
  std::erase_if(step_.all, [](const Observation& one) { return one.ticket.has_value(); });
}

const Observations& Monitor::so_far() {
  collect(true);
  step_.step = recorder_.step();
  step_.rank = recorder_.rank();
  return step_;
}

void Monitor::add_updates() {
  const auto initial = step_.of(Quantity::kInitialWeight);
  const auto gradients = step_.of(Quantity::kGradient);
  last_weights_.clear();
  for (Observation& weight : step_.all) {
    if (weight.quantity != Quantity::kWeight) continue;
    if (const auto found = initial.find(weight.name); found != initial.end()) {
      const Summary& before = found->second->summary;
      // If the digest changed, the update is above zero even if the sketch does not show it.
      weight.update = before.digest == weight.summary.digest
                          ? 0
                          : std::max(length(weight.summary.sketch - before.sketch),
                                     std::numeric_limits<double>::min());
      if (const auto gradient = gradients.find(weight.name); gradient != gradients.end())
        weight.lost = share_lost(*found->second, *gradient->second, weight);
    }
    last_weights_.emplace(weight.name, weight);
  }
}

std::optional<StepRange> Monitor::end_step(bool is_skipped) {
  step_.step = recorder_.step();
  step_.rank = recorder_.rank();
  step_.is_skipped = is_skipped;
  collect(true);
  add_updates();
  const Observations ended = std::exchange(step_, {});
  occurrences_.clear();
  if (recorder_.is_active()) record_observations(ended, recorder_);
  recorder_.next_step();
  choose_step();
  if (!ended.all.empty()) {
    announce(rules_.add(ended));
    if (listener_) listener_(ended);
  }
  const std::optional<StepRange> steps = control_.steps_to_record(recorder_.step());
  const bool is_due = steps && steps->first <= recorder_.step() && recorder_.step() <= steps->last;
  return is_due ? steps : std::nullopt;
}

void Monitor::announce(const std::vector<Alert>& alerts) {
  if (alerts.empty()) return;
  if (!options_.quiet && warnings_++ < kMostWarnings) {
    recorder_.warn(fmt::format(
        "step {}, rank {}: {}{}{}", alerts[0].step, alerts[0].rank, alerts[0].reason,
        alerts.size() > 1 ? fmt::format(" And {} more.", alerts.size() - 1) : "",
        warnings_ == kMostWarnings ? " `numprobe monitor` lists any further alerts." : ""));
  }
  const std::optional<StepRange> asked = control_.steps_to_record(recorder_.step());
  const int64_t next = recorder_.step();
  if (options_.record_on_alert > 0 && (!asked || asked->last < next - 1) &&
      requests_++ < kMostRequests)
    control_.ask_to_record({next, next + options_.record_on_alert - 1});
}

void Monitor::flush() {
  collect(true);
  record_observations(std::exchange(step_, {}), recorder_);
  if (options_.quiet || recorder_.step() == 0) return;
  for (const NamePatterns* patterns : {&include_, &exclude_}) {
    for (const std::string& pattern : patterns->unused())
      recorder_.warn(fmt::format("'{}' matched no module or parameter.", pattern));
  }
}

void Monitor::pause(bool is_paused) {
  is_paused_ = is_paused;
  if (step_.all.empty()) choose_step();
}

void Monitor::go_to_step(int64_t number) {
  recorder_.go_to_step(number);
  choose_step();
}

void Monitor::choose_step() {
  recorder_.pause(is_paused_ || (recorder_.step() - options_.every_from) % options_.every != 0 ||
                  control_.is_paused());
  if (!recorder_.is_active()) last_weights_.clear();
}

}  // namespace numprobe
