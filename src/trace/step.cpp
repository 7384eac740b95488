#include "trace/step.h"

namespace numprobe {

const Frame* Step::source_of(CallId call) const {
  while (call != 0) {
    for (StackId stack = calls[call].stack; stack != 0; stack = frames[stack].caller) {
      if (!frames[stack].in_framework) return &frames[stack];
    }
    call = calls[call].forward != 0 ? calls[call].forward : calls[call].parent;
  }
  return nullptr;
}

const Summary* Step::statistics_of(ValueId value) const {
  while (value != 0 && !values[value].summary) value = values[value].base;
  return values[value].summary.get();
}

// A base's elements were kept in row-major order, however they lay in memory.
TensorView Step::content_of(ValueId id) const {
  const Value& value = values[id];
  if (value.content != nullptr || value.base == 0) return value.content_view();
  const Value& base = values[value.base];
  TensorView view{base.content, value.dtype, {}};
  for (const Axis axis : traversal_within(value.layout, base.layout)) {
    view.layout.shape.push_back(axis.size);
    view.layout.strides.push_back(axis.stride);
  }
  return view;
}

std::optional<double> Step::item(ValueId value) const {
  const Summary* summary = statistics_of(value);
  if (summary == nullptr || summary->count != 1 || summary->ordinary() != 1) return std::nullopt;
  return summary->mean;
}

CallId Step::enclosing(CallId call, CallKind kind) const {
  while (call != 0 && calls[call].kind != kind) call = calls[call].parent;
  return call;
}

}  // namespace numprobe
