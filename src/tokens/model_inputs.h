// What a call of a model says about its tokens. Only the ids can be trusted: positions and masks
// are often the fault that is being looked for.
#pragma once

#include <optional>
#include <vector>

#include "trace/step.h"

namespace numprobe {

// Each list is empty, or in the row-major order of the ids.
struct ModelInputs {
  std::array<int64_t, 2> shape{};  // That of the ids. One axis counts as [1, n].
  std::vector<int64_t> ids;
  std::vector<int64_t> positions;
  std::vector<bool> is_masked;
  std::vector<bool> starts_piece;  // By the offsets of packed sequences.
  bool has_ids = true;             // If not, the ids are hashes of the input's rows.

  [[nodiscard]] int64_t count() const { return shape[0] * shape[1]; }
};

// The input that holds token ids; null if the call takes other data.
const Slot* token_ids_of(const Step& step, const Call& call);

// `end` is the first call after those inside `model`. Nothing if no input has ids or rows.
std::optional<ModelInputs> model_inputs(const Step& step, CallId model, CallId end);

// Empty unless the value is an integer tensor whose elements were kept.
std::vector<int64_t> integers_in(const Step& step, ValueId value);

}  // namespace numprobe
