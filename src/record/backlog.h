#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "record/operand.h"
#include "record/summary_source.h"

namespace numprobe {

// Some tensors can only be named once their digest is known. So that the host need not wait for a
// device, the writing of their calls is put off until it has come, and that of all later calls too.
class Backlog {
 public:
  using Work = std::function<void(std::span<Argument>)>;
  enum class Need : uint8_t { kNothing, kSummaries, kElements };

  explicit Backlog(SummarySource& source) : source_(source) {}

  [[nodiscard]] bool is_empty() const { return items_.empty(); }

  // `work` will get the arguments as they are now, however their memory has changed by then.
  void add(std::span<const Argument> arguments, Need need, Work work);
  // Waits for the device, and does all the work. If that throws, a further call goes on after it.
  void finish();

 private:
  struct Item {
    std::vector<Argument> arguments;
    Work work;
    size_t awaited = 0;
    size_t bytes = 0;
  };

  void detach(const std::shared_ptr<Item>& item, size_t position, Need need);
  void keep_elements(Item& item, Operand& operand, const TensorView& elements);
  void do_first();

  SummarySource& source_;
  std::deque<std::shared_ptr<Item>> items_;
  size_t bytes_ = 0;
};

}  // namespace numprobe
