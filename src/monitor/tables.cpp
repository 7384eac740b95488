#include "monitor/tables.h"

#include <fmt/format.h>

#include <chrono>
#include <fstream>

#include "base/text.h"
#include "trace/bytes.h"

namespace numprobe {
namespace {

using Figures = std::vector<std::pair<std::string, std::optional<double>>>;

Figures figures_of(const Observation& one, const DistributionRequest& distribution) {
  const Summary& summary = one.summary;
  Figures figures{{"norm", summary.norm},
                  {"min", summary.min},
                  {"max", summary.max},
                  {"mean", summary.mean},
                  {"zero_share", one.share(summary.zeros)},
                  {"nan_share", one.share(summary.nans)},
                  {"inf_share", one.share(summary.positive_infs + summary.negative_infs)},
                  {"update_ratio", one.update_ratio()},
                  {"lost_share", one.lost},
                  {"lr", one.rate}};
  const Dims& counts = one.distribution.ranges;
  for (size_t i = 0; distribution.ranges && i < 2 * kNarrowFormats.size(); ++i) {
    figures.emplace_back(
        fmt::format("{}_{}", kNarrowFormats[i / 2].name, i % 2 == 0 ? "overflow" : "underflow"),
        i < counts.size() ? std::optional(one.share(counts[i])) : std::nullopt);
  }
  return figures;
}

// The little of Protocol Buffers that an event needs.
class Message {
 public:
  Message& number(uint64_t field, uint64_t value) {
    bytes_.natural(field << 3);
    bytes_.natural(value);
    return *this;
  }
  template <std::floating_point T>
  Message& real(uint64_t field, T value) {
    bytes_.natural(field << 3 | (sizeof value == 8 ? 1U : 5U));
    bytes_.fixed(value);
    return *this;
  }
  Message& text(uint64_t field, std::string_view value) {
    bytes_.natural(field << 3 | 2U);
    bytes_.string(value);
    return *this;
  }
  [[nodiscard]] std::string str() const {
    return {reinterpret_cast<const char*>(bytes_.bytes().data()), bytes_.bytes().size()};
  }

 private:
  ByteWriter bytes_;
};

// CRC-32C, rotated and offset as TFRecord files have it.
uint32_t masked_checksum(std::string_view bytes) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      table[byte] = byte;
      for (int bit = 0; bit < 8; ++bit)
        table[byte] = table[byte] >> 1 ^ (table[byte] & 1) * 0x82f63b78;
    }
    return table;
  }();
  uint32_t crc = UINT32_MAX;
  for (const char byte : bytes) crc = crc >> 8 ^ kTable[(crc ^ static_cast<uint8_t>(byte)) & 0xff];
  return std::rotr(~crc, 15) + 0xa282ead8;
}

void write_event(std::ostream& file, Message& event) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const std::string body = event.real(1, now.count()).str();
  const uint64_t size = body.size();
  for (const std::string_view part :
       {std::string_view(reinterpret_cast<const char*>(&size), sizeof size),
        std::string_view(body)}) {
    const uint32_t crc = masked_checksum(part);
    (file << part).write(reinterpret_cast<const char*>(&crc), sizeof crc);
  }
}

void add_scalar(Message& values, const std::string& tag, double number) {
  values.text(1, Message().text(1, valid_utf8(tag)).real(2, static_cast<float>(number)).str());
}

std::string histogram_of(const Observation& one, const std::vector<double>& bounds) {
  const Summary& summary = one.summary;
  const auto count = static_cast<double>(summary.ordinary());
  Message histogram;
  histogram.real(1, summary.min).real(2, summary.max).real(3, count);
  histogram.real(4, summary.mean * count).real(5, summary.norm * summary.norm);
  for (const double bound : bounds) histogram.real(6, bound);
  histogram.real(6, std::max(summary.max, std::nextafter(bounds.back(), HUGE_VAL)));
  for (const int64_t elements : one.distribution.histogram)
    histogram.real(7, static_cast<double>(elements));
  return histogram.str();
}

}  // namespace

std::vector<std::string> bin_names(const std::vector<double>& bounds) {
  std::vector<std::string> names;
  std::string lower = "-inf";
  for (const double bound : bounds) {
    names.push_back(fmt::format("({}, {}]", lower, bound));
    lower = fmt::format("{}", bound);
  }
  if (!bounds.empty()) names.push_back(fmt::format("({}, inf)", lower));
  return names;
}

MonitorSheet::MonitorSheet(const std::filesystem::path& path, DistributionRequest distribution)
    : distribution_(std::move(distribution)),
      file_(SheetFile::create(path, SheetFile::Format::kCsv)) {
  std::vector<std::string> header{"step", "rank",  "micro_step", "quantity",
                                  "name", "dtype", "shape",      "checksum"};
  for (const auto& [name, figure] : figures_of({}, distribution_)) header.push_back(name);
  for (std::string& name : bin_names(distribution_.bounds)) header.push_back(std::move(name));
  file_->begin_sheet("", header);
  file_->finish();
}

void MonitorSheet::add(const Observations& step) {
  const auto whole = [](int64_t number) {
    return Cell{std::to_string(number), Cell::Kind::kNumber};
  };
  for (const Observation& one : step.all) {
    std::vector<Cell> row{whole(step.step),
                          whole(step.rank),
                          whole(one.micro_step),
                          {std::string(to_string(one.quantity))},
                          {one.name},
                          {std::string(info(one.dtype).name)},
                          {to_string(Scalar(one.shape))},
                          {fmt::format("0x{:016x}", one.summary.digest)}};
    for (const auto& [name, figure] : figures_of(one, distribution_))
      row.push_back(figure ? Cell::of(*figure) : Cell{});
    for (const int64_t elements : one.distribution.histogram)
      row.push_back(Cell::of(one.share(elements)));
    file_->add_row(row);
  }
  file_->finish();
}

void EventFiles::add(const Observations& step) {
  Message values;
  for (const Observation& one : step.all) {
    const std::string tag =
        fmt::format("{}/{}{}", to_string(one.quantity), one.name,
                    one.micro_step > 0 ? fmt::format("/micro_step{}", one.micro_step) : "");
    for (const auto& [name, figure] : figures_of(one, distribution_)) {
      if (figure) add_scalar(values, fmt::format("{}/{}", tag, name), *figure);
    }
    if (!distribution_.bounds.empty() &&
        one.distribution.histogram.size() == distribution_.bounds.size() + 1) {
      values.text(1, Message()
                         .text(1, valid_utf8(tag))
                         .text(5, histogram_of(one, distribution_.bounds))
                         .str());
    }
  }
  append(step.rank, step.step, values.str());
}

void EventFiles::add_scalars(int rank, int64_t step,
                             const std::vector<std::pair<std::string, double>>& tags) {
  Message values;
  for (const auto& [tag, number] : tags) add_scalar(values, tag, number);
  append(rank, step, values.str());
}

// Opens the file each time, as there may be more ranks than a process may have files.
void EventFiles::append(int rank, int64_t step, const std::string& values) {
  const std::filesystem::path folder = folder_ / fmt::format("rank{}", rank) / subfolder_;
  const auto [known, is_new] = files_.try_emplace(rank, folder / "events.out.tfevents.0.numprobe");
  if (is_new) std::filesystem::create_directories(folder);
  std::ofstream file(known->second, std::ios::binary | (is_new ? std::ios::trunc : std::ios::app));
  if (is_new) write_event(file, Message().text(3, "brain.Event:2"));
  write_event(file, Message().number(2, static_cast<uint64_t>(step)).text(5, values));
  if (!file.flush()) throw Error("cannot write " + known->second.string());
}

}  // namespace numprobe
