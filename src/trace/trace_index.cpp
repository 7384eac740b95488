#include "trace/trace_index.h"

#include "trace/format.h"
#include "trace/record_log.h"

namespace numprobe {
namespace {

// The type, an empty text, and the offset of the index.
constexpr size_t kCloseBytes = aligned(kRecordHeaderBytes + 2 + sizeof(uint64_t), kRecordAlignment);

ByteReader record_at(std::span<const std::byte> file, size_t offset, RecordType type) {
  ByteReader in(RecordCursor(file, offset).next().value_or(std::span<const std::byte>()));
  if (in.fixed<RecordType>() != type) throw Error("another record");
  return in;
}

}  // namespace

// Most lie close together, in the first step.
void DefiningStretches::add(size_t begin, size_t end) {
  constexpr size_t kMostBetween = size_t{16} << 10;
  if (stretches_.empty() || begin - stretches_.back().second > kMostBetween)
    stretches_.emplace_back(begin, end);
  stretches_.back().second = end;
}

void TraceIndex::write(ByteWriter& out) const {
  out.integer(last_finished_step);
  out.natural(tensor_bytes);
  out.natural(definitions.all().size());
  size_t last = 0;
  for (const auto& [begin, end] : definitions.all()) {
    out.natural(begin - std::exchange(last, end));
    out.natural(end - begin);
  }
  out.natural(steps.size());
  last = 0;
  for (const StepIndex::Entry& step : steps) {
    out.integer(step.number);
    out.natural(step.offset - std::exchange(last, step.offset));
  }
}

std::optional<TraceIndex> TraceIndex::at_end_of(std::span<const std::byte> file) try {
  if (file.size() < kFileHeaderBytes + kCloseBytes) return std::nullopt;
  ByteReader close = record_at(file, file.size() - kCloseBytes, RecordType::kClose);
  close.string();
  TraceIndex index;
  index.offset = close.fixed<uint64_t>();
  ByteReader in = record_at(file, index.offset, RecordType::kIndex);
  index.last_finished_step = in.integer();
  index.tensor_bytes = in.natural();
  size_t last = 0;
  const auto next_offset = [&] {
    return last += in.below<size_t>(index.offset - last + 1, "offset");
  };
  for (size_t left = in.length(); left > 0; --left) {
    const size_t begin = next_offset();
    index.definitions.add(begin, next_offset());
  }
  last = 0;
  for (uint64_t left = in.natural(); left > 0; --left)
    index.steps.push_back({in.integer(), next_offset()});
  return index;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace numprobe
