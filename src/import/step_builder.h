#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/text_pool.h"
#include "trace/step.h"

namespace numprobe {

// A tensor as another tool's files describe it.
struct ImportedTensor {
  DType dtype = DType::kOpaque;
  Dims shape;
  std::optional<Summary> summary;
};

// Whether a frame in another tool's stack lies in a framework.
bool is_framework_file(std::string_view file);

// Builds a step from files that have no edges: a value is known again by its content.
class StepBuilder {
 public:
  StepBuilder(int64_t number, int rank);

  // A copy that lives as long as the step.
  std::string_view keep(std::string_view text) { return owned_->texts.keep(text); }
  StackId add_frame(Frame frame);

  // The text in `call` must be kept.
  CallId add_call(Call call);
  Call& call(CallId id) { return step_.calls[id]; }
  [[nodiscard]] const Step& step() const { return step_; }

  void name_entry(CallId id, std::string_view entry);

  [[nodiscard]] bool has(const ImportedTensor& tensor) const {
    return tensor.summary && by_digest_.contains(tensor.summary->digest);
  }
  // The latest value with this content, or else a new one of the given origin.
  ValueId find(const ImportedTensor& tensor, Origin origin, CallId producer = 0);
  ValueId add(const ImportedTensor& tensor, Origin origin, CallId producer = 0);

  Step finish(bool is_whole) &&;

 private:
  struct Owned {
    TextPool texts;
    std::vector<Frame> frames{1};
  };

  Step step_;
  std::shared_ptr<Owned> owned_ = std::make_shared<Owned>();
  std::unordered_map<uint64_t, ValueId> by_digest_;
  static constexpr size_t kMostAwaited = 256;
  std::deque<ValueId> awaited_;
};

}  // namespace numprobe
