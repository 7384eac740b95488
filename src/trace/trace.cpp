#include "trace/trace.h"

#include <fmt/core.h>

#include <algorithm>

#include "trace/record_log.h"
#include "trace/step_decoder.h"

namespace numprobe {

Trace::Trace(std::filesystem::path path) : path_(std::move(path)) {
  process_.rank = rank_of_trace(path_).value_or(0);
  catch_up();
}

void Trace::catch_up() {
  // Texts and facts point into the mapping in which they were found.
  if (std::exchange(has_lent_text_, false)) earlier_files_.push_back(std::move(file_));
  file_ = map_input(path_);
  if (std::filesystem::exists(tensors_path(path_))) tensors_ = map_input(tensors_path(path_));
  check_header();
  RecordCursor cursor(file_.bytes(), end_);
  while (!closed_) {
    const auto record = cursor.next();
    if (!record) break;
    try {
      ByteReader in(*record);
      index(in.fixed<RecordType>(), in, cursor.offset());
    } catch (const Error& cause) {
      throw unsound(end_, cause);
    }
    end_ = cursor.offset();
  }
  if (cursor.damaged()) {
    interruption_ = fmt::format("is cut off or damaged at byte {}", end_);
  } else if (!closed_) {
    interruption_ = "is cut off: its process was killed or is still running";
  }
}

Trace::Trace(std::filesystem::path path, Process process, Facts facts,
             std::unique_ptr<StepSource> source)
    : path_(std::move(path)),
      process_(process),
      facts_(std::move(facts)),
      source_(std::move(source)) {
  for (const int64_t number : source_->steps()) step_offsets_.emplace(number, 0);
}

void Trace::check_header() const {
  const std::span<const std::byte> bytes = file_.bytes();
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
  const auto text = [&] { return texts_[in.below(texts_.size(), "text")]; };
  has_lent_text_ = has_lent_text_ || type == RecordType::kFact || type == RecordType::kText;
  switch (type) {
    case RecordType::kProcess:
      process_ = {in.below<int>(kMaxRanks, "rank"), in.below<int>(kMaxRanks + 1, "world size")};
      break;
    case RecordType::kFact: {
      const std::string_view key = in.string();
      facts_[key] = in.string();
      break;
    }
    case RecordType::kText:
      texts_.push_back(in.string());
      break;
    case RecordType::kFrame:
      frames_.push_back({in.below(frames_.size(), "stack"), in.below(UINT32_MAX, "line"),
                         in.natural() != 0, text(), text(), text()});
      break;
    case RecordType::kStep:
      if (!step_offsets_.emplace(in.integer(), next_offset).second) throw Error("a step repeats");
      break;
    case RecordType::kStepEnd:
      if (!step_offsets_.empty()) last_finished_step_ = step_offsets_.rbegin()->first;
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

// Counts are running totals, so a later record replaces an earlier one.
void Trace::add_gap(Gap gap) {
  std::erase_if(gaps_, [&](const Gap& known) { return known.what == gap.what; });
  gaps_.push_back(std::move(gap));
}

Error Trace::unsound(size_t offset, const Error& cause) const {
  return Error{
      fmt::format("{} is not sound at byte {}: {}.", path_.string(), offset, cause.what())};
}

std::string_view Trace::fact(std::string_view key) const {
  const auto found = facts_.find(key);
  return found == facts_.end() ? "" : found->second;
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
  numbers.reserve(step_offsets_.size());
  for (const auto& [number, offset] : step_offsets_) numbers.push_back(number);
  return numbers;
}

Step Trace::load(int64_t number) const {
  if (source_) return source_->load(number);
  Step step;
  step.number = number;
  step.rank = process_.rank;
  step.frames = frames_;
  StepDecoder decoder(step, texts_, tensors_.bytes());
  RecordCursor cursor(file_.bytes().first(std::min(end_, file_.bytes().size())),
                      step_offsets_.at(number));
  for (size_t offset = cursor.offset(); const auto record = cursor.next();
       offset = cursor.offset()) {
    try {
      ByteReader in(*record);
      if (!decoder.decode(in.fixed<RecordType>(), in)) break;
    } catch (const Error& cause) {
      throw unsound(offset, cause);
    }
  }
  decoder.finish();
  return step;
}

}  // namespace numprobe
