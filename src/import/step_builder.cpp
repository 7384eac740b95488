#include "import/step_builder.h"

#include <array>
#include <ranges>

#include "base/text.h"

namespace numprobe {

bool is_framework_file(std::string_view file) {
  constexpr std::array<std::string_view, 5> kFolders{"-packages/mindspore/", "/python/mindspore/",
                                                     "-packages/torch/", "-packages/torch_npu/",
                                                     "-packages/numprobe/"};
  return contains_any(file, kFolders);
}

StepBuilder::StepBuilder(int64_t number, int rank) {
  step_.number = number;
  step_.rank = rank;
}

StackId StepBuilder::add_frame(Frame frame) {
  for (std::string_view* text : {&frame.file, &frame.function, &frame.code}) *text = keep(*text);
  owned_->frames.push_back(frame);
  return static_cast<StackId>(owned_->frames.size() - 1);
}

CallId StepBuilder::add_call(Call call) {
  call.finished = true;
  step_.calls.push_back(std::move(call));
  return step_.call_end() - 1;
}

void StepBuilder::name_entry(CallId id, std::string_view entry) {
  step_.entries.resize(step_.calls.size());
  step_.entries[id] = keep(entry);
  step_.has_inferred_edges = true;
}

ValueId StepBuilder::find(const ImportedTensor& tensor, Origin origin, CallId producer) {
  // The result of an asynchronous collective has no statistics until something has waited for it.
  for (const ValueId id : awaited_ | std::views::reverse) {
    const Value& value = step_.values[id];
    if (!tensor.summary && value.dtype == tensor.dtype && value.shape() == tensor.shape) return id;
  }
  const auto found = tensor.summary ? by_digest_.find(tensor.summary->digest) : by_digest_.end();
  if (found == by_digest_.end()) return add(tensor, origin, producer);
  const ValueId known = found->second;
  const Value& value = step_.values[known];
  if (value.dtype != tensor.dtype || value.summary->count != tensor.summary->count) {
    return add(tensor, origin, producer);
  }
  if (value.shape() == tensor.shape) return known;
  const ValueId reshaped = add(tensor, Origin::kAssembled);
  step_.values[reshaped].parents = std::vector{known};
  return reshaped;
}

ValueId StepBuilder::add(const ImportedTensor& tensor, Origin origin, CallId producer) {
  const auto id = static_cast<ValueId>(step_.values.size());
  Value& value = step_.values.emplace_back();
  value.dtype = tensor.dtype;
  value.origin = origin;
  value.producer = producer;
  value.layout = Layout::row_major(tensor.shape);
  if (!tensor.summary && step_.calls[producer].kind == CallKind::kCollective) {
    if (awaited_.size() == kMostAwaited) awaited_.pop_front();
    awaited_.push_back(id);
  }
  if (!tensor.summary || tensor.dtype == DType::kOpaque) return id;
  value.summary = std::make_shared<Summary>(*tensor.summary);
  if (value.summary->is_distinctive()) by_digest_[value.summary->digest] = id;
  return id;
}

Step StepBuilder::finish(bool is_whole) && {
  step_.finished = is_whole;
  step_.frames = owned_->frames;
  step_.owner = std::move(owned_);
  return std::move(step_);
}

}  // namespace numprobe
