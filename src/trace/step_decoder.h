#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "trace/bytes.h"
#include "trace/format.h"
#include "trace/record_log.h"
#include "trace/step.h"

namespace numprobe {

// Builds a Step from its records. All ids are checked here, so that analyses can trust them and
// every link points backwards.
class StepDecoder {
 public:
  StepDecoder(Step& step, std::span<const std::string_view> texts,
              std::span<const std::byte> tensors)
      : step_(step), texts_(texts), tensors_(tensors) {}

  // For the step that begins at `cursor`. Growing would take twice the memory.
  // If `file` is given, which the cursor is in, a large step may keep it and refer to it.
  void make_room(RecordCursor cursor, const std::shared_ptr<const Mapping>& file);

  // Returns false at the end of the step.
  bool decode(RecordType type, ByteReader& in);

  // Gives reshapes the summaries and contents that they share with their bases.
  void finish();

 private:
  void decode_value(ByteReader& in);
  void decode_summary(ByteReader& in);
  void decode_content(ByteReader& in);
  void decode_rows(ByteReader& in);
  void decode_begin(ByteReader& in);
  void decode_end(ByteReader& in);
  std::vector<Slot> read_slots(ByteReader& in);
  std::string_view read_text(ByteReader& in);
  Value& read_value_id(ByteReader& in);

  Step& step_;
  std::span<const std::string_view> texts_;
  std::span<const std::byte> tensors_;
  SharingReader<Layout> layouts_;
  SharingReader<Scalar> scalars_;
  // In one piece, which all values own together.
  std::shared_ptr<std::vector<Summary>> summaries_ = std::make_shared<std::vector<Summary>>();
  std::vector<ValueId> first_value_after_{
      0};  // For each call, the first value made after it began.
};

}  // namespace numprobe
