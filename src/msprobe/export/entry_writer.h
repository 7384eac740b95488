#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_writer.h"
#include "msprobe/export/entries.h"

namespace numprobe {

// Writes entries into dump.json or debug.json, and their tensors into files.
class EntryWriter {
 public:
  EntryWriter(LenientWriter& json, const Step& step, const DumpConfig& config, bool is_mindspore,
              std::filesystem::path tensor_folder)
      : json_(json),
        step_(step),
        config_(config),
        is_mindspore_(is_mindspore),
        folder_(std::move(tensor_folder)) {}

  void write(const Entry& entry, bool with_files);

 private:
  // A slot, and what is left of its path of keys and positions.
  struct Leaf {
    std::vector<std::string> path;
    const Slot* slot;
  };
  using Leaves = std::span<const Leaf>;

  static std::vector<Leaf> leaves_of(const std::vector<Slot>& slots);
  void write_forward(const Entry& entry);
  void write_nested(Leaves leaves, size_t depth, const std::string& file);
  void write_members(Leaves leaves, size_t depth, const std::string& file);
  void write_each(std::string_view key, const std::vector<Slot>& slots, const std::string& file);
  void write_scalar(const Scalar& scalar);
  void write_tensor(const Slot& slot, const std::string& file);
  void write_statistics(const Summary* summary, DType dtype, const Dims& shape, double repeats);
  void write_checksum(const Summary* summary, DType dtype, const Dims& shape);

  LenientWriter& json_;
  const Step& step_;
  const DumpConfig& config_;
  bool is_mindspore_;
  std::filesystem::path folder_;
  bool with_files_ = false;
  std::vector<Crop> crops_;  // For the entry that is being written.
};

bool gives_non_finite(const Step& step, const Entry& entry);

// As in an entry's "md5"; empty if none was recorded.
std::string checksum_text(const Step& step, ValueId value, std::string_view summary_mode);

}  // namespace numprobe
