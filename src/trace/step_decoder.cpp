#include "trace/step_decoder.h"

#include "trace/encoding.h"

namespace numprobe {

namespace {

// From so many summaries on, a step leaves their sketches in the file.
constexpr size_t kManySummaries = size_t{1} << 16;

}  // namespace

void StepDecoder::make_room(RecordCursor cursor, const std::shared_ptr<const Mapping>& file) {
  const size_t begin = cursor.offset();
  size_t calls = 1;
  size_t values = 1;
  size_t summaries = 0;
  while (const auto record = cursor.next_unchecked()) {
    const auto type = static_cast<RecordType>(record->front());
    if (type == RecordType::kStep || type == RecordType::kStepEnd) break;
    if (file && summaries % kManySummaries == kManySummaries - 1 && type == RecordType::kSummary)
      file->release(begin, cursor.offset());
    // One that is too short to be sound must not claim memory.
    if (record->size() < (type == RecordType::kSummary ? 48 : 9)) continue;
    calls += type == RecordType::kBegin ? 1 : 0;
    values += type == RecordType::kValue ? 1 : 0;
    summaries += type == RecordType::kSummary ? 1 : 0;
  }
  step_.calls.reserve(calls);
  step_.values.reserve(values);
  if (file && summaries >= kManySummaries) {
    step_.release_pages = [file, begin, end = cursor.offset()] { file->release(begin, end); };
    summaries_ = {new std::vector<Summary>, [file](auto* unused) { delete unused; }};
  }
  summaries_->reserve(summaries);
}

bool StepDecoder::decode(RecordType type, ByteReader& in) {
  // clang-format off
  switch (type) {
    case RecordType::kValue:   decode_value(in); break;
    case RecordType::kSummary: decode_summary(in); break;
    case RecordType::kContent: decode_content(in); break;
    case RecordType::kRows:    decode_rows(in); break;
    case RecordType::kBegin:   decode_begin(in); break;
    case RecordType::kEnd:     decode_end(in); break;
    case RecordType::kStepEnd: step_.finished = true; return false;
    case RecordType::kStep:    return false;
    default:                   break;
  }
  // clang-format on
  return true;
}

std::string_view StepDecoder::read_text(ByteReader& in) {
  return texts_[in.below(texts_.size(), "text")];
}

Value& StepDecoder::read_value_id(ByteReader& in) {
  const ValueId id = in.below(step_.values.size(), "value");
  if (step_.values[id].dtype == DType::kOpaque) throw Error("data belongs to no readable value");
  return step_.values[id];
}

void StepDecoder::decode_value(ByteReader& in) {
  Value value = read_value(in, static_cast<ValueId>(step_.values.size()), layouts_);
  const Value& base = step_.values[value.base];
  if (value.base != 0 && (base.dtype != value.dtype || base.base != 0)) {
    throw Error("a view's base is of another type or is itself a view");
  }
  if (value.relation == Relation::kReshaped &&
      element_count(base.shape()) != element_count(value.shape())) {
    throw Error("a reshape changes the number of elements");
  }
  step_.values.push_back(std::move(value));
}

void StepDecoder::decode_summary(ByteReader& in) {
  Value& value = read_value_id(in);
  Summary summary = read_summary(in);
  if (summaries_->size() == summaries_->capacity()) throw Error("the file has changed");
  value.summary = {summaries_, step_.release_pages ? &summaries_->emplace_back(std::move(summary))
                                                   : &summaries_->emplace_back(summary)};
  if (step_.release_pages && summaries_->size() % kManySummaries == 0) step_.release_pages();
  if (value.summary->count != element_count(value.shape()) * (is_complex(value.dtype) ? 2 : 1)) {
    throw Error("a summary does not fit its tensor's shape");
  }
}

void StepDecoder::decode_content(ByteReader& in) {
  Value& value = read_value_id(in);
  const uint64_t offset = in.natural();
  if (offset % kTensorAlignment != 0) throw Error("a tensor is not aligned");
  const size_t bytes = static_cast<size_t>(element_count(value.shape())) * info(value.dtype).bytes;
  if (offset < tensors_.size() && bytes <= tensors_.size() - offset) {
    value.content = tensors_.data() + offset;
  }
}

void StepDecoder::decode_rows(ByteReader& in) {
  Value& value = read_value_id(in);
  const int64_t count = element_count(value.shape());
  const RowCut cut{in.below<int64_t>(static_cast<uint64_t>(count) + 1, "row width"),
                   in.below<size_t>(kRowBuckets + 1, "number of buckets")};
  const std::string_view numbers = in.string();
  if (cut.width == 0 || cut.buckets == 0 || count % cut.width != 0)
    throw Error("rows do not fit their tensor's shape");
  value.rows = RowsView{reinterpret_cast<const std::byte*>(numbers.data()), count / cut.width, cut};
  if (value.rows->bytes() != numbers.size()) throw Error("rows do not fit their tensor's shape");
}

std::vector<Slot> StepDecoder::read_slots(ByteReader& in) {
  const size_t count = in.length();
  if (count > kMaxSlots) throw Error("a call has too many arguments");
  std::vector<Slot> slots(count);
  for (Slot& slot : slots) {
    slot.name = read_text(in);
    slot.index = in.below(Slot::kMaxIndex, "list index") & Slot::kMaxIndex;
    slot.value = in.below(step_.values.size(), "value");
    if (slot.value == 0) slot.scalar = scalars_.read(in, read_scalar);
  }
  for (Slot& slot : slots) slot.requires_grad = !in.is_at_end() && in.natural() != 0;
  return slots;
}

void StepDecoder::decode_begin(ByteReader& in) {
  Call call;
  call.kind = in.enumerator<CallKind>("call kind");
  call.phase = in.enumerator<Phase>("phase");
  call.flags = static_cast<uint16_t>(in.natural());
  call.parent = in.below(step_.calls.size(), "parent call");
  call.forward = in.below(step_.calls.size(), "forward call");
  call.stack = in.below(step_.frames.size(), "stack");
  call.name = read_text(in);
  call.module = read_text(in);
  call.inputs = read_slots(in);
  step_.calls.push_back(std::move(call));
  first_value_after_.push_back(static_cast<ValueId>(step_.values.size()));
}

void StepDecoder::decode_end(ByteReader& in) {
  const CallId id = in.below(step_.calls.size(), "call");
  Call& call = step_.calls[id];
  if (id == 0 || call.finished) throw Error("a call ends that is not open");
  call.finished = true;
  call.flags |= static_cast<uint16_t>(in.natural());
  call.outputs = read_slots(in);
  if (call.kind == CallKind::kApi) return;
  for (const Slot& slot : call.outputs) {
    Value& value = step_.values[slot.value];
    const bool is_made = value.origin == Origin::kResult || value.origin == Origin::kUninitialized;
    if (slot.value >= first_value_after_[id] && value.producer == 0 && is_made) value.producer = id;
  }
}

void StepDecoder::finish() {
  const auto share = [](const Value& from, Value& to) {
    if (!to.summary) to.summary = from.summary;
    if (to.content == nullptr) to.content = from.content;
    if (to.rows->data == nullptr) to.rows = from.rows;
  };
  for (Value& value : step_.values) {
    if (value.relation == Relation::kReshaped) share(value, step_.values[value.base]);
  }
  for (Value& value : step_.values) {
    if (value.relation == Relation::kReshaped) share(step_.values[value.base], value);
  }
}

}  // namespace numprobe
