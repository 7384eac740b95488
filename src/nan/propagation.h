#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/data_flow.h"
#include "trace/step.h"

namespace numprobe {

// Which values of one step hold a NaN, or an Inf that nobody put there on purpose.
class NanPropagation {
 public:
  enum class State : uint8_t {
    kClean,
    kMask,     // Holds only an Inf that was written as such.
    kUnknown,  // Came from other ranks and was never read.
    kInf,
    kNan,
  };

  // A result that is not finite.
  struct Harm {
    ValueId value;
    CallId call;
    std::string what;
  };

  explicit NanPropagation(Graph own);
  NanPropagation(const NanPropagation&) = delete;
  NanPropagation& operator=(const NanPropagation&) = delete;

  [[nodiscard]] State state(ValueId value) const { return states_[value]; }
  [[nodiscard]] bool is_non_finite(ValueId value) const { return states_[value] >= State::kInf; }

  // The value that passed its NaN or Inf to `value`; 0 if that was made there.
  [[nodiscard]] ValueId upstream_of(ValueId value) const;

  // The first one. Gradients do not count if `skips_update`: a gradient scaler threw them away.
  [[nodiscard]] std::optional<Harm> first_harm(bool skips_update) const;

  // Whether `value` was read from memory that was allocated and never written.
  [[nodiscard]] bool is_uninitialized(ValueId value) const;

  const Graph step;
  const DataFlow flow;

 private:
  [[nodiscard]] State state_of(ValueId id) const;
  [[nodiscard]] bool is_on_purpose(ValueId id, const Summary& summary) const;
  [[nodiscard]] std::optional<Harm> harm_at(CallId id, bool skips_update) const;

  std::vector<State> states_;
  ValueId first_non_finite_ = 0;
};

}  // namespace numprobe
