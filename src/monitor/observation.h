// What a monitor notes of one tensor, and how that is kept in a trace.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "kernels/distribution.h"
#include "record/recorder.h"
#include "trace/run.h"

namespace numprobe {

// In the order of a step.
enum class Quantity : uint8_t {
  kInitialWeight,  // Before the update. Stored only if the step before was not monitored.
  kActivation,
  kActivationGradient,
  kUnreducedGradient,
  kCommunication,
  kGradient,
  kUpdate,  // Never an observation of its own: it is part of the weight's.
  kMoment,
  kWeight,
};

inline constexpr std::array<std::string_view, 9> kQuantityNames{"initial_weight",
                                                                "activation",
                                                                "activation_gradient",
                                                                "unreduced_gradient",
                                                                "communication",
                                                                "gradient",
                                                                "update",
                                                                "moment",
                                                                "weight"};

constexpr std::string_view to_string(Quantity quantity) {
  return kQuantityNames[static_cast<size_t>(quantity)];
}

// The numbers are stored in traces.
enum ParameterTrait : uint8_t {
  kFrozen = 1 << 0,       // It requires no gradient.
  kUnoptimized = 1 << 1,  // No optimizer holds this very tensor.
  kSplit = 1 << 2,        // Other ranks hold other parts of it.
  kCompensated = 1 << 3,  // The optimizer keeps what rounding takes from an update.
};

struct Observation {
  Quantity quantity = Quantity::kWeight;
  // A parameter, or a module or function and after a colon the tensor, such as "fc:output".
  std::string name;
  int64_t micro_step = 0;
  DType dtype = DType::kOpaque;
  Dims shape;
  std::optional<Shard> shard;
  Summary summary;
  Distribution distribution;

  // Of a weight.
  int64_t traits = 0;
  std::optional<double> rate;    // The learning rate.
  std::optional<double> update;  // The norm of its change in this step, from the sketches.
  std::optional<double> lost;    // The share of elements that have a gradient and stayed the same.

  // Not stored.
  std::optional<uint64_t> ticket;  // While its summary is still on a device.
  std::vector<double> sample;
  bool is_carried = false;  // An initial weight that the step before has stored.

  [[nodiscard]] bool has(ParameterTrait trait) const { return (traits & trait) != 0; }
  [[nodiscard]] double share(int64_t elements) const;
  [[nodiscard]] std::optional<double> update_ratio() const;
  [[nodiscard]] bool is_input() const { return name.find(":input") != std::string::npos; }
};

// One step of one rank.
struct Observations {
  int64_t step = 0;
  int rank = 0;
  bool is_skipped = false;  // By a gradient scaler.
  bool is_finished = true;
  std::vector<Observation> all;

  // By name; the last of several.
  [[nodiscard]] std::map<std::string_view, const Observation*> of(Quantity quantity) const;
};

void record_observations(const Observations& observations, Recorder& recorder);
Observations observations_in(const Step& step);

bool is_first_moment(const Observation& one);

inline bool is_monitored(const Run& run) { return !run.first().fact("monitor").empty(); }

// The share of the first `count` bits that are equal.
double sign_agreement(const Distribution& a, const Distribution& b, int64_t count);

}  // namespace numprobe
