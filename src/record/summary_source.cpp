#include "record/summary_source.h"

#include <algorithm>
#include <utility>

#include "kernels/summarize.h"

namespace numprobe {
namespace {

constexpr size_t kOrdersBetweenPolls = 64;

}  // namespace

std::shared_ptr<const Summary> SummarySource::read(const TensorView& host,
                                                   const Operand& operand) const {
  auto summary = std::make_shared<Summary>(
      summarize(host, workers_, operand.shard ? &*operand.shard : nullptr, operand.cut));
  if (checksum_ != Checksum::kNone) summary->checksum = checksum_of(host, checksum_);
  return summary;
}

std::shared_ptr<const RowSketches> SummarySource::read_rows(const Operand& operand) const {
  const TensorView host = operand.host_view();
  return host.data != nullptr ? sketch_rows(host, workers_, operand.cut) : nullptr;
}

void SummarySource::order(const Operand& operand, bool with_elements, Take take) {
  using enum DeviceQueue::Payload;
  const bool is_whole = with_elements || checksum_ != Checksum::kNone;
  queue_ = operand.queue;
  orders_[operand.submit(is_whole ? kWhole : kNone, operand)] =
      [this, with_elements, take = std::move(take)](const Arrival& arrival) {
        auto summary = std::make_shared<Summary>(arrival.summary);
        if (checksum_ != Checksum::kNone)
          summary->checksum = checksum_of(arrival.elements, checksum_);
        take(std::move(summary), with_elements ? arrival.elements : TensorView{});
      };
  // The queue holds the host back, if too many bytes are under way, only when it is asked.
  unpolled_ += is_whole ? kOrdersBetweenPolls : 1;
}

void SummarySource::order_rows(const Operand& operand,
                               std::function<void(std::shared_ptr<const RowSketches>)> take) {
  queue_ = operand.queue;
  orders_[operand.submit(DeviceQueue::Payload::kRows, operand)] =
      [cut = operand.cut, take = std::move(take)](const Arrival& arrival) {
        auto rows = std::make_shared<RowSketches>(cut, arrival.elements.layout.shape[0]);
        std::copy_n(static_cast<const float*>(arrival.elements.data), rows->numbers.size(),
                    rows->numbers.begin());
        take(std::move(rows));
      };
  ++unpolled_;
}

void SummarySource::poll() {
  if (unpolled_ >= kOrdersBetweenPolls) collect(false);
}

void SummarySource::collect(bool waits) {
  unpolled_ = 0;
  if (orders_.empty()) return;
  decltype(orders_) last;
  if (waits) last.swap(orders_);
  queue_->collect(waits, [&](const Arrival& arrival) {
    const auto order = (waits ? last : orders_).extract(arrival.ticket);
    if (!order.empty()) order.mapped()(arrival);
  });
}

}  // namespace numprobe
