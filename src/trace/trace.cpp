#include "trace/trace.h"

#include <fmt/format.h>

#include <algorithm>

#include "trace/record_log.h"
#include "trace/step_decoder.h"

namespace numprobe {

Trace::Trace(std::filesystem::path path, const Extent& extent) : path_(std::move(path)) {
  process_.rank = rank_of_trace(path_).value_or(0);
  catch_up(extent);
}

Trace Trace::of_excerpt(std::string_view bytes) {
  Trace trace;
  trace.file_ = std::make_shared<Mapping>(Mapping::of(bytes));
  trace.index_new_records({});
  return trace;
}

void Trace::catch_up(const Extent& extent) {
  // The steps first, so that all that they refer to is in the trace by the time it is read.
  if (extent.ranks.contains(process_.rank)) open_step_files();
  const bool was_aside = definitions_ == nullptr;
  definitions_ = definitions();
  // Texts and facts point into the mapping in which they were found.
  if (std::exchange(has_lent_text_, false)) earlier_files_.push_back(file_);
  file_ = std::make_shared<Mapping>(map_input(path_));
  if (std::filesystem::exists(tensors_path(path_))) tensors_ = map_input(tensors_path(path_));
  index_new_records(extent);
  if (was_aside) put_aside();
}

void Trace::put_aside() {
  if (source_ || !definitions_) return;
  facts_aside_.clear();
  for (const auto& [key, value] : definitions_->facts) {
    if (!key.starts_with(kSettingFact)) facts_aside_.emplace_back(key, value);
  }
  facts_aside_.shrink_to_fit();
  steps_.shrink();
  definitions_.reset();
  file_->release(0, end_);
}

void Trace::release_pages() const {
  file_->release(0, end_);
  for (const auto& [number, file] : step_files_) file.records.release(0, file.end);
}

std::shared_ptr<Definitions> Trace::definitions() const {
  if (definitions_) return definitions_;
  const std::shared_ptr<Definitions> again(new Definitions, [file = file_](Definitions* used) {
    delete used;
    file->release(0, file->bytes().size());
  });
  for (const auto& [begin, end] : defining_stretches_.all()) {
    RecordCursor cursor(file_->bytes().first(std::min(end, file_->bytes().size())), begin);
    while (const auto record = cursor.next_unchecked()) again->add(*record);
  }
  return again;
}

// Leaves the trace as if it had been read up to its index. Each step is checked when it is loaded.
void Trace::skip_by_index(const Extent& extent) {
  std::optional<TraceIndex> found = TraceIndex::at_end_of(file_->bytes());
  if (!found) return;
  auto definitions = std::make_shared<Definitions>();
  for (const auto& [begin, end] : found->definitions.all()) {
    RecordCursor cursor(file_->bytes().first(end), begin);
    while (const auto record = cursor.next()) {
      ByteReader in(*record);
      if (in.fixed<RecordType>() == RecordType::kProcess) index(RecordType::kProcess, in, 0);
      definitions->add(*record);
    }
    if (cursor.offset() != end) return;
  }
  for (const auto& [number, offset] : found->steps) {
    steps_.add(number, offset);
    if (extent.steps.contains(number) && covers(extent)) break;
  }
  indexed_steps_ = found->steps.size();
  definitions_ = std::move(definitions);
  defining_stretches_ = std::move(found->definitions);
  has_lent_text_ = true;
  last_finished_step_ = found->last_finished_step;
  tensors_missing_ = found->tensor_bytes > tensors_.bytes().size();
  end_ = found->offset;
}

void Trace::open_step_files() {
  for (const auto& [number, file] : std::exchange(step_files_, {})) steps_.remove(number);
  for (const auto& [number, path] : step_files_of(path_)) {
    StepFile file;
    try {
      file.records = map_input(path);
      if (std::filesystem::exists(tensors_path(path))) file.tensors = map_input(tensors_path(path));
    } catch (const Error&) {
      if (std::filesystem::exists(path)) throw;
      continue;  // The recorder has just deleted it.
    }
    RecordCursor cursor(file.records.bytes(), kFileHeaderBytes);
    while (const auto record = cursor.next()) {
      ByteReader in(*record);
      const auto type = in.fixed<RecordType>();
      if (type == RecordType::kStep) steps_.add(number, cursor.offset());
      if (type == RecordType::kGap || type == RecordType::kStepEnd)
        index(type, in, cursor.offset());
    }
    file.end = std::min(cursor.offset(), file.records.bytes().size());
    file.records.release(0, file.end);
    step_files_[number] = std::move(file);
  }
}

bool Trace::covers(const Extent& extent) const {
  return !extent.ranks.contains(process_.rank) ||
         std::ranges::all_of(extent.steps.ranges_below(INT64_MAX), [&](const auto& range) {
           return steps_.contains_all(range.first, range.second);
         });
}

void Trace::index_new_records(const Extent& extent) {
  constexpr size_t kMostResident = size_t{4} << 20;
  check_header();
  if (end_ == kFileHeaderBytes && !extent.steps.text().empty() &&
      extent.ranks.contains(process_.rank)) {
    try {
      skip_by_index(extent);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): reading on finds it, and its place.
    }
  }
  RecordCursor cursor(file_->bytes(), end_);
  size_t released = end_;
  has_enough_ = false;
  while (!closed_) {
    const auto record = cursor.next();
    if (!record) break;
    has_enough_ = static_cast<RecordType>(record->front()) == RecordType::kStep && covers(extent);
    if (has_enough_) break;
    try {
      if (definitions_->add(*record)) {
        defining_stretches_.add(end_, cursor.offset());
        has_lent_text_ = true;
      }
      ByteReader in(*record);
      index(in.fixed<RecordType>(), in, cursor.offset());
    } catch (const Error& cause) {
      throw unsound(end_, cause);
    }
    end_ = cursor.offset();
    if (end_ - released > kMostResident) file_->release(std::exchange(released, end_), end_);
  }
  file_->release(released, end_);
  if (cursor.damaged()) {
    interruption_ = fmt::format("is cut off or damaged at byte {}", end_);
  } else if (!closed_ && !has_enough_) {
    interruption_ = "is cut off: its process was killed or is still running";
  }
}

Trace::Trace(std::filesystem::path path, Process process, Facts facts,
             std::unique_ptr<StepSource> source, std::string interruption)
    : path_(std::move(path)),
      process_(process),
      source_(std::move(source)),
      interruption_(std::move(interruption)) {
  definitions_->facts = std::move(facts);
  for (const int64_t number : source_->steps()) steps_.add(number, 0);
}

void Trace::check_header() const {
  const std::span<const std::byte> bytes = file_->bytes();
  const std::string_view start(reinterpret_cast<const char*>(bytes.data()),
                               std::min(bytes.size(), kMagic.size()));
  // A process that died while making the file leaves part of the magic, or zeros.
  if (start.find_first_not_of('\0') == std::string_view::npos) return;
  if (!kMagic.starts_with(start)) {
    throw Error(fmt::format("{} is not a numprobe trace.", path_.string()));
  }
  if (bytes.size() < kFileHeaderBytes) return;
  const auto version = ByteReader(bytes.subspan(kMagic.size())).fixed<uint32_t>();
  if (version > kFormatVersion) {
    throw Error(
        fmt::format("{} has format version {}, and this numprobe reads up to {}. Upgrade numprobe.",
                    path_.string(), version, kFormatVersion));
  }
}

void Trace::index(RecordType type, ByteReader& in, size_t next_offset) {
  switch (type) {
    case RecordType::kProcess:
      process_ = {in.below<int>(kMaxRanks, "rank"), in.below<int>(kMaxRanks + 1, "world size")};
      break;
    case RecordType::kStep:
      if (!steps_.add(in.integer(), next_offset)) throw Error("a step repeats");
      break;
    case RecordType::kStepEnd:
      if (has_steps()) last_finished_step_ = steps_.entries().back().number;
      break;
    case RecordType::kContent:
      in.natural();
      tensors_missing_ = tensors_missing_ || in.natural() >= tensors_.bytes().size();
      break;
    case RecordType::kGap:
      add_gap({std::string(in.string()), in.integer(), std::string(in.string())});
      break;
    case RecordType::kClose:
      closed_ = true;
      interruption_.clear();
      if (const std::string_view failure = in.string(); !failure.empty()) {
        interruption_ = fmt::format("ends early because it could not be written ({})", failure);
      }
      break;
    default:
      break;
  }
}

// Counts are running totals, so the highest holds.
void Trace::add_gap(Gap gap) {
  const auto known = std::ranges::find(gaps_, gap.what, &Gap::what);
  if (known == gaps_.end()) return gaps_.push_back(std::move(gap));
  known->count = std::max(known->count, gap.count);
}

Error Trace::unsound(size_t offset, const Error& cause) const {
  return Error{
      fmt::format("{} is not sound at byte {}: {}.", path_.string(), offset, cause.what())};
}

std::string_view Trace::fact(std::string_view key) const {
  if (definitions_) {
    const auto found = definitions_->facts.find(key);
    return found == definitions_->facts.end() ? "" : found->second;
  }
  for (const auto& [name, value] : facts_aside_) {
    if (name == key) return value;
  }
  return "";
}

std::vector<std::string> Trace::caveats() const {
  if (source_) return source_->caveats();
  std::vector<std::string> caveats;
  if (!interruption_.empty()) {
    caveats.push_back(
        fmt::format("{} {}. What is whole in it was used.", path_.string(), interruption_));
  }
  if (tensors_missing_) {
    caveats.push_back(fmt::format("{} is missing or cut off. Summaries stand in for its tensors.",
                                  tensors_path(path_).string()));
  }
  for (const Gap& gap : gaps_) {
    caveats.push_back(
        fmt::format("{}: {}: {} (first: {}).", path_.string(), gap.what, gap.count, gap.example));
  }
  return caveats;
}

std::vector<int64_t> Trace::steps() const {
  std::vector<int64_t> numbers;
  numbers.reserve(steps_.entries().size());
  for (const auto& [number, offset] : steps_.entries()) numbers.push_back(number);
  return numbers;
}

Step Trace::load(int64_t number) const {
  if (source_) return source_->load(number);
  Step step;
  step.number = number;
  step.rank = process_.rank;
  const std::shared_ptr<const Definitions> shared = definitions();
  step.owner = shared;
  step.frames = shared->frames;
  const auto own = step_files_.find(number);
  StepDecoder decoder(step, shared->texts,
                      (own != step_files_.end() ? own->second.tensors : tensors_).bytes());
  RecordCursor cursor(records_of(number), steps_.offset_of(number));
  decoder.make_room(cursor, own == step_files_.end() ? file_ : nullptr);
  for (size_t offset = cursor.offset(); const auto record = cursor.next();
       offset = cursor.offset()) {
    try {
      ByteReader in(*record);
      if (!decoder.decode(in.fixed<RecordType>(), in)) break;
    } catch (const Error& cause) {
      throw unsound(offset, cause);
    }
  }
  (own != step_files_.end() ? own->second.records : *file_)
      .release(steps_.offset_of(number), cursor.offset());
  decoder.finish();
  return step;
}

std::span<const std::byte> Trace::records_of(int64_t number) const {
  const auto own = step_files_.find(number);
  if (own != step_files_.end()) return own->second.records.bytes().first(own->second.end);
  return file_->bytes().first(std::min(end_, file_->bytes().size()));
}

std::string Trace::excerpt(int64_t number) const {
  ByteWriter out;
  const auto add = [&](std::span<const std::byte> record) {
    out.fixed(static_cast<uint32_t>(record.size()));
    out.fixed(checksum(record));
    for (size_t i = 0; i < aligned(record.size(), kRecordAlignment); ++i)
      out.fixed(i < record.size() ? record[i] : std::byte{});
  };
  const std::shared_ptr<const Definitions> shared = definitions();
  for (const std::span<const std::byte> record : shared->records) add(record);
  ByteWriter start;
  start.fixed(RecordType::kStep);
  start.integer(number);
  add(start.bytes());
  RecordCursor cursor(records_of(number), steps_.offset_of(number));
  while (const auto record = cursor.next()) {
    const auto type = static_cast<RecordType>(record->front());
    if (type == RecordType::kStep) break;
    if (type != RecordType::kText && type != RecordType::kFrame) add(*record);
  }
  return std::string(reinterpret_cast<const char*>(file_->bytes().data()), kFileHeaderBytes)
      .append(reinterpret_cast<const char*>(out.bytes().data()), out.bytes().size());
}

size_t Trace::bytes() const {
  size_t all = file_->bytes().size() + tensors_.bytes().size();
  for (const auto& [number, file] : step_files_) all += file.end + file.tensors.bytes().size();
  return all;
}

size_t Trace::bytes_per_step() const {
  const size_t known = has_enough_ ? bytes() / (file_->bytes().size() / end_) : bytes();
  return known / std::max({steps_.entries().size(), indexed_steps_, size_t{1}}) + 1;
}

}  // namespace numprobe
