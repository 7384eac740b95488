// What analyses report. These types own their text and outlive the traces.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "kernels/difference.h"
#include "trace/step.h"

namespace numprobe {

enum class Cause : uint8_t {
  kInput,
  kWeight,
  kArgument,
  kNumerics,
  kNonFinite,
  kRandom,
  kShape,
  kExtraWork,
  kMissingWork,
  kOtherWork,
  kWiring,
  kInside,
  kUnseen,
  kUpdate,
  kOneSided,
  kPrecision,
  kBatching,
  kReplicas,
  kBias,
  kNonDeterministic,
  kCrash,
  kHang,
  kSensitive,
  kSpike,
  kCollapse,
  kDeadGradient,
  kNeverUpdated,
  kLostUpdate,
  kTolerance,
  kLast = kTolerance,
};

std::string_view to_string(Cause cause);

struct Source {
  std::string file;
  uint32_t line = 0;
  std::string code;

  // Such as "model.py:88"; empty if it is not known.
  [[nodiscard]] std::string brief() const;
};

// A call in the user's terms.
struct Place {
  int64_t step = 0;
  int rank = 0;
  CallId call = 0;  // As `show` numbers it; 0 if the run has no such call.
  Phase phase = Phase::kForward;
  bool recomputed = false;
  std::string module;
  std::string op;
  std::string node;       // The node of an exported graph, or in backward the autograd node.
  std::string parameter;  // If it concerns one.
  std::string entry;      // Its name in the files that it was imported from.
  Source source;

  auto fields() {
    return std::tie(step, rank, call, phase, recomputed, module, op, node, parameter, entry,
                    source.file, source.line, source.code);
  }
};

Place place_of(const Step& step, CallId id);

// The operator and the module, for use in a sentence.
std::string describe(const Place& place);

// Counted in the golden run, without padding.
struct TokenPlace {
  int64_t sequence = 0;
  int64_t position = 0;

  auto operator<=>(const TokenPlace&) const = default;
};

struct Finding {
  Place place;
  Cause cause = Cause::kNumerics;
  std::string reason;
  // Relative errors: the largest of its inputs, that of its result, and the most that rounding
  // explains.
  std::optional<double> error_in;
  std::optional<double> error_out;
  std::optional<double> error_limit;
  std::optional<Difference> exact;
  int64_t victims = 0;              // Later calls that only pass its error on.
  int64_t repeats = 0;              // The same finding in other calls, steps and ranks.
  std::string script;               // The path of one that runs the call alone.
  std::optional<TokenPlace> token;  // The first that is off.
  // If a result of the call itself was measured: that value, and its partner in the golden step.
  ValueId value = 0;
  ValueId golden_value = 0;
  int golden_rank = 0;

  auto fields() {
    return std::tie(place, cause, reason, error_in, error_out, error_limit, exact, victims, repeats,
                    script, token, value, golden_value, golden_rank);
  }
};

}  // namespace numprobe
