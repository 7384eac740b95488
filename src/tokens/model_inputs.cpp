#include "tokens/model_inputs.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

#include "base/text.h"
#include "graph/data_flow.h"
#include "kernels/position_keys.h"
#include "kernels/row_major_reader.h"

namespace numprobe {
namespace {

bool is_called(const Slot& slot, std::initializer_list<std::string_view> parts) {
  return contains_any(slot.name, parts);
}

// For each token, or for each column of a batch, or as the number of its first column.
std::vector<int64_t> positions_in(const Step& step, const Slot& slot, const ModelInputs& inputs) {
  std::vector<int64_t> given = integers_in(step, slot.value);
  if (const auto* first = slot.as<int64_t>()) {
    given.resize(static_cast<size_t>(inputs.shape[1]));
    std::iota(given.begin(), given.end(), std::clamp<int64_t>(*first, 0, INT32_MAX));
  }
  if (std::ssize(given) == inputs.count()) return given;
  if (std::ssize(given) != inputs.shape[1]) return {};
  std::vector<int64_t> positions;
  for (int64_t row = 0; row < inputs.shape[0]; ++row)
    positions.insert(positions.end(), given.begin(), given.end());
  return positions;
}

// A mask may also cover cached tokens, and may mark padding with 0 or with 1.
std::vector<bool> padding_in(const Step& step, const Slot& slot, const ModelInputs& inputs) {
  const Dims& shape = step.values[slot.value].shape();
  const auto [rows, columns] = inputs.shape;
  if (shape.size() != 2 || shape[0] != rows || shape[1] < columns) return {};
  const std::vector<int64_t> mask = integers_in(step, slot.value);
  if (mask.empty() || std::ranges::any_of(mask, [](int64_t bit) { return bit != 0 && bit != 1; }))
    return {};
  std::vector<bool> is_marked;
  std::array<std::set<int64_t>, 2> ids;
  for (int64_t token = 0; token < inputs.count(); ++token) {
    const int64_t at = (token / columns + 1) * shape[1] - columns + token % columns;
    is_marked.push_back(mask[static_cast<size_t>(at)] == 1);
    ids[is_marked.back() ? 1 : 0].insert(inputs.ids[static_cast<size_t>(token)]);
  }
  if (ids[0].empty() || ids[1].empty()) return {};
  if (ids[0].size() <= ids[1].size()) is_marked.flip();
  return is_marked;
}

std::vector<bool> starts_in(const Step& step, const Slot& slot, const ModelInputs& inputs) {
  const std::vector<int64_t> offsets = integers_in(step, slot.value);
  if (offsets.empty() || inputs.shape[0] != 1 || offsets.back() > inputs.count()) return {};
  std::vector<bool> starts(inputs.ids.size());
  for (const int64_t offset : offsets) {
    if (offset >= 0 && offset < inputs.count()) starts[static_cast<size_t>(offset)] = true;
  }
  return starts;
}

// A model works out what it is not given, and hands that to its layers.
void add_hints(const Step& step, CallId model, CallId end, const Slot* ids, ModelInputs& inputs) {
  bool has_position_ids = false;
  for (CallId id = model; id < end && !has_position_ids; ++id) {
    if (step.calls[id].kind != CallKind::kModule) continue;
    for (const Slot& slot : step.calls[id].inputs) {
      const bool are_position_ids = is_called(slot, {"position_id"});
      if (are_position_ids || (inputs.positions.empty() && is_called(slot, {"pos"}))) {
        std::vector<int64_t> positions = positions_in(step, slot, inputs);
        has_position_ids = has_position_ids || (are_position_ids && !positions.empty());
        if (!positions.empty()) inputs.positions = std::move(positions);
      }
      if (id != model || &slot == ids) continue;
      if (inputs.is_masked.empty() && is_called(slot, {"mask", "args"}) &&
          !is_called(slot, {"loss"}))
        inputs.is_masked = padding_in(step, slot, inputs);
      if (inputs.starts_piece.empty() && is_called(slot, {"cu_seq"}))
        inputs.starts_piece = starts_in(step, slot, inputs);
    }
  }
}

std::array<int64_t, 2> as_matrix(const Dims& shape, size_t axes) {
  return axes == 2 ? std::array{shape[0], shape[1]} : std::array<int64_t, 2>{1, shape[0]};
}

}  // namespace

std::vector<int64_t> integers_in(const Step& step, ValueId value) {
  const TensorView view = step.content_of(value);
  if (view.data == nullptr || is_inexact(view.dtype)) return {};
  const std::vector<double> numbers =
      read_numbers(view, 0, element_count(step.values[value].shape()));
  std::vector<int64_t> integers(numbers.size());
  std::ranges::transform(numbers, integers.begin(), [](double number) {
    return static_cast<int64_t>(std::clamp(number, -0x1p53, 0x1p53));
  });
  return integers;
}

const Slot* token_ids_of(const Step& step, const Call& call) {
  const std::vector<const Slot*> tensors = tensors_in(call.inputs);
  auto found = std::ranges::find_if(
      tensors, [](const Slot* slot) { return is_called(*slot, {"input_ids", "tokens"}); });
  if (found == tensors.end()) {
    found = std::ranges::find_if(
        tensors, [](const Slot* slot) { return !is_called(*slot, {"mask", "pos", "label"}); });
  }
  if (found == tensors.end()) return nullptr;
  const Value& value = step.values[(*found)->value];
  const size_t axes = value.shape().size();
  return !is_inexact(value.dtype) && (axes == 1 || axes == 2) ? *found : nullptr;
}

std::optional<ModelInputs> model_inputs(const Step& step, CallId model, CallId end) {
  ModelInputs inputs;
  const Slot* ids = token_ids_of(step, step.calls[model]);
  const std::vector<const Slot*> tensors = tensors_in(step.calls[model].inputs);
  if (ids != nullptr) {
    const Dims& shape = step.values[ids->value].shape();
    inputs.shape = as_matrix(shape, shape.size());
    inputs.ids = integers_in(step, ids->value);
  } else if (!tensors.empty()) {
    const Value& value = step.values[tensors[0]->value];
    const size_t axes = value.shape().size();
    if (value.rows->data == nullptr || axes < 2 || axes > 3 ||
        value.rows->cut.width != value.shape().back())
      return std::nullopt;
    inputs.shape = as_matrix(value.shape(), axes - 1);
    inputs.has_ids = false;
    for (int64_t row = 0; row < value.rows->count; ++row) {
      const RowSketch sketch = (*value.rows)[row];
      inputs.ids.push_back(std::bit_cast<int64_t>(mix(std::bit_cast<uint32_t>(sketch.norm)) +
                                                  std::bit_cast<uint32_t>(sketch.buckets[0])));
    }
  }
  if (inputs.ids.empty()) return std::nullopt;
  add_hints(step, model, end, ids, inputs);
  return inputs;
}

}  // namespace numprobe
