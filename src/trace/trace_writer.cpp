#include "trace/trace_writer.h"

#include <algorithm>
#include <system_error>

#include "trace/encoding.h"

namespace numprobe {
namespace {

RecordLog create_log(const std::filesystem::path& run, int rank, uint32_t version) {
  std::filesystem::create_directories(run);
  try {
    return RecordLog(trace_path(run, rank), version);
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::file_exists) throw;
    throw RunExistsError(run.string() + " already holds a recording of rank " +
                         std::to_string(rank) + ". Choose another folder, or ask to overwrite.");
  }
}

}  // namespace

TraceWriter::TraceWriter(const std::filesystem::path& run, Process process, Retention retention)
    : log_(create_log(run, process.rank, retention.keeps_all() ? kOneFileVersion : kFormatVersion)),
      tensors_(tensors_path(trace_path(run, process.rank))) {
  start(RecordType::kProcess).natural(static_cast<uint64_t>(process.rank));
  record_.natural(static_cast<uint64_t>(process.world_size));
  define(record_);
  if (!retention.keeps_all()) ring_.emplace(trace_path(run, process.rank), retention);
}

void TraceWriter::define(const ByteWriter& record) {
  const size_t begin = log_.size();
  log_.append(record.bytes());
  index_.definitions.add(begin, log_.size());
}

void TraceWriter::finish_in_step() {
  if (!ring_) return finish();
  is_cut_short_ = is_cut_short_ || !ring_->make_room(record_.bytes().size(), log_.allocated());
  if (is_cut_short_) throw Error("a single step is larger than keep_bytes");
  ring_->log().append(record_.bytes());
}

ByteWriter& TraceWriter::start(RecordType type) {
  record_.clear();
  record_.fixed(type);
  return record_;
}

// A new text is defined by a record of its own, which lands before the one being built.
void TraceWriter::write_text(std::string_view text) {
  const TextPool::Entry entry = texts_.add(clipped(text));
  if (entry.is_new) {
    ByteWriter definition;
    definition.fixed(RecordType::kText);
    definition.string(entry.text);
    define(definition);
  }
  record_.natural(entry.id);
}

void TraceWriter::write_slots(std::span<const Slot> slots) {
  if (slots.size() > kMaxSlots) throw Error("a call has more than 262,144 arguments");
  record_.natural(slots.size());
  for (const Slot& slot : slots) {
    write_text(slot.name);
    record_.natural(slot.index);
    record_.natural(slot.value);
    if (slot.value == 0) write_scalar(record_, slot.scalar);
  }
  if (std::ranges::none_of(slots, [](const Slot& slot) { return slot.requires_grad; })) return;
  for (const Slot& slot : slots) record_.natural(slot.requires_grad ? 1 : 0);
}

void TraceWriter::add_fact(std::string_view key, std::string_view value) {
  start(RecordType::kFact).string(clipped(key));
  record_.string(clipped(value));
  define(record_);
}

// A flight recorder's own trace must not grow with the steps, so it gets only the first of a kind.
void TraceWriter::add_gap(const Gap& gap) {
  start(RecordType::kGap).string(clipped(gap.what));
  record_.integer(gap.count);
  record_.string(clipped(gap.example));
  ring_ && ring_->is_in_step() && gap.count > 1 ? ring_->log().append(record_.bytes()) : finish();
}

StackId TraceWriter::add_frame(const Frame& frame) {
  start(RecordType::kFrame).natural(frame.caller);
  record_.natural(frame.line);
  record_.natural(frame.in_framework ? 1 : 0);
  write_text(frame.file);
  write_text(frame.function);
  write_text(frame.code);
  define(record_);
  return ++frames_;
}

void TraceWriter::begin_step(int64_t number) {
  calls_ = 0;
  values_ = 0;
  tensors_.age();
  is_cut_short_ = false;
  if (ring_) ring_->begin(number);
  start(RecordType::kStep).integer(number);
  finish_in_step();
  if (!ring_) index_.steps.push_back({number, log_.size()});
}

void TraceWriter::end_step() {
  start(RecordType::kStepEnd);
  if (!is_cut_short_) finish_in_step();
  if (ring_) ring_->end();
  if (!index_.steps.empty()) index_.last_finished_step = index_.steps.back().number;
}

ValueId TraceWriter::add_value(const Value& value) {
  write_value(start(RecordType::kValue), value);
  finish_in_step();
  return ++values_;
}

void TraceWriter::add_summary(ValueId value, DType dtype, const Summary& summary) {
  start(RecordType::kSummary).natural(value);
  write_summary(record_, summary, dtype);
  finish_in_step();
}

void TraceWriter::add_content(ValueId value, const TensorView& tensor, const Summary& summary) {
  if (summary.count == 0) return;
  // Room is left for the step's other records, which matter more.
  const size_t bytes =
      static_cast<size_t>(element_count(tensor.layout.shape)) * info(tensor.dtype).bytes +
      kTensorAlignment;
  if (ring_ && !ring_->make_room(bytes + ring_->reserve(), log_.allocated())) {
    ++dropped_;
    return;
  }
  const size_t offset = (ring_ ? ring_->tensors() : tensors_).store(tensor, summary);
  index_.tensor_bytes = std::max(index_.tensor_bytes, offset + 1);
  start(RecordType::kContent).natural(value);
  record_.natural(offset);
  finish_in_step();
}

void TraceWriter::add_rows(ValueId value, const RowsView& rows) {
  start(RecordType::kRows).natural(value);
  record_.natural(static_cast<uint64_t>(rows.cut.width));
  record_.natural(rows.cut.buckets);
  record_.string({reinterpret_cast<const char*>(rows.data), rows.bytes()});
  finish_in_step();
}

CallId TraceWriter::begin_call(const Call& call) {
  start(RecordType::kBegin).natural(static_cast<uint64_t>(call.kind));
  record_.natural(static_cast<uint64_t>(call.phase));
  record_.natural(call.flags);
  record_.natural(call.parent);
  record_.natural(call.forward);
  record_.natural(call.stack);
  write_text(call.name);
  write_text(call.module);
  write_slots(call.inputs);
  finish_in_step();
  return ++calls_;
}

void TraceWriter::end_call(CallId call, uint16_t flags, std::span<const Slot> outputs) {
  start(RecordType::kEnd).natural(call);
  record_.natural(flags);
  write_slots(outputs);
  finish_in_step();
}

void TraceWriter::close(std::span<const Gap> gaps, std::string_view failure) {
  // At 16 bytes a step at most, the index fits a record.
  const bool has_index = failure.empty() && !ring_ && index_.steps.size() < kMaxRecordBytes / 32;
  index_.offset = log_.size();
  if (has_index) {
    index_.write(start(RecordType::kIndex));
    finish();
  }
  log_.release_reserve();
  if (ring_) ring_->end();
  for (const Gap& gap : gaps) add_gap(gap);
  start(RecordType::kClose).string(clipped(failure));
  if (has_index) record_.fixed(uint64_t{index_.offset});
  finish();
  log_.trim();
}

}  // namespace numprobe
