#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_map>

#include "base/workers.h"
#include "kernels/checksum.h"
#include "record/operand.h"

namespace numprobe {

// Takes the summaries of a recording: at once on the host, or by an order to a device.
class SummarySource {
 public:
  // `elements.data` is null unless they were asked for, and is valid only during the call.
  using Take = std::function<void(std::shared_ptr<const Summary>, const TensorView& elements)>;

  SummarySource(Workers& workers, Checksum checksum) : workers_(workers), checksum_(checksum) {}

  [[nodiscard]] std::shared_ptr<const Summary> read(const TensorView& host,
                                                    const Operand& operand) const;

  [[nodiscard]] std::shared_ptr<const RowSketches> read_rows(const Operand& operand) const;

  // For an operand with `submit`. A later collect() calls `take`.
  void order(const Operand& operand, bool with_elements, Take take);
  void order_rows(const Operand& operand,
                  std::function<void(std::shared_ptr<const RowSketches>)> take);
  // With `waits`, orders that the device does not fill are dropped.
  void collect(bool waits);
  // Collects without waiting, if there have been enough orders for that to be worth its cost.
  void poll();

 private:
  Workers& workers_;
  Checksum checksum_;
  DeviceQueue* queue_ = nullptr;
  std::unordered_map<uint64_t, std::function<void(const Arrival&)>> orders_;  // By ticket.
  size_t unpolled_ = 0;
};

}  // namespace numprobe
