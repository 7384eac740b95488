#include "record/backlog.h"

#include "kernels/row_major_reader.h"

namespace numprobe {
namespace {

// A stream that has gone quiet sends nothing until it is asked, and holds up all the others.
constexpr size_t kMostItemsPutOff = size_t{1} << 15;
constexpr size_t kMostBytesPutOff = size_t{512} << 20;

}  // namespace

void Backlog::add(std::span<const Argument> arguments, Need need, Work work) {
  const auto item = std::make_shared<Item>();
  item->arguments.assign(arguments.begin(), arguments.end());
  item->work = std::move(work);
  for (size_t position = 0; position < arguments.size(); ++position) {
    if (arguments[position].tensor) detach(item, position, need);
  }
  items_.push_back(item);
  source_.poll();
  while (!items_.empty() && items_.front()->awaited == 0) do_first();
  if (items_.size() > kMostItemsPutOff || bytes_ > kMostBytesPutOff) finish();
}

// Leaves the operand its address, by which it is known, and no way to read from there.
void Backlog::detach(const std::shared_ptr<Item>& item, size_t position, Need need) {
  Operand& operand = *item->arguments[position].tensor;
  const Operand live = operand;
  operand.submit = nullptr;
  operand.fetch = [] { return TensorView{}; };
  if (need == Need::kNothing || !live.has_memory()) return;
  if (live.stores_elements) need = Need::kElements;
  if (!live.submit) {
    const TensorView host = live.host_view();
    if (!operand.summary) operand.summary = source_.read(host, live);
    if (need == Need::kElements) keep_elements(*item, operand, host);
    return;
  }
  // It counts as a tensor without memory if its summary never comes.
  operand.storage = 0;
  source_.order(live, need == Need::kElements,
                [this, item, &operand, storage = live.storage](auto summary, const auto& elements) {
                  operand.storage = storage;
                  operand.summary = std::move(summary);
                  keep_elements(*item, operand, elements);
                  --item->awaited;
                });
  ++item->awaited;
  if (!live.stores_rows) return;
  source_.order_rows(live, [item, &operand](auto rows) {
    operand.rows = std::move(rows);
    --item->awaited;
  });
  ++item->awaited;
}

void Backlog::keep_elements(Item& item, Operand& operand, const TensorView& elements) {
  const int64_t count = element_count(elements.layout.shape);
  if (elements.data == nullptr || count == 0) return;
  RowMajorReader reader(elements);
  const std::byte* first = reader.read(0, count);
  const size_t bytes = static_cast<size_t>(count) * info(elements.dtype).bytes;
  operand.fetch = [copy = std::make_shared<std::vector<std::byte>>(first, first + bytes),
                   dtype = elements.dtype, shape = operand.view.layout.shape] {
    return TensorView{copy->data(), dtype, Layout::row_major(shape)};
  };
  item.bytes += bytes;
  bytes_ += bytes;
}

void Backlog::do_first() {
  const std::shared_ptr<Item> item = std::move(items_.front());
  items_.pop_front();
  bytes_ -= item->bytes;
  item->work(item->arguments);
}

void Backlog::finish() {
  source_.collect(true);
  while (!items_.empty()) do_first();
}

}  // namespace numprobe
