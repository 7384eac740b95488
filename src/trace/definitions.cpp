#include "trace/definitions.h"

#include "trace/bytes.h"

namespace numprobe {

bool Definitions::add(std::span<const std::byte> record) {
  ByteReader in(record);
  const auto text = [&] { return texts[in.below(texts.size(), "text")]; };
  switch (in.fixed<RecordType>()) {
    case RecordType::kFact: {
      const std::string_view key = in.string();
      facts[key] = in.string();
      return true;
    }
    case RecordType::kText:
      texts.push_back(in.string());
      break;
    case RecordType::kFrame:
      frames.push_back({in.below(frames.size(), "stack"), in.below(UINT32_MAX, "line"),
                        in.natural() != 0, text(), text(), text()});
      break;
    default:
      return false;
  }
  records.push_back(record);
  return true;
}

}  // namespace numprobe
