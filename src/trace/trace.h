#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "trace/bytes.h"
#include "trace/definitions.h"
#include "trace/extent.h"
#include "trace/format.h"
#include "trace/step.h"
#include "trace/step_index.h"
#include "trace/step_source.h"
#include "trace/trace_index.h"

namespace numprobe {

// One process's trace, mapped. Opening it checks the records and notes where the steps begin;
// their calls are decoded on demand, so memory does not grow with the number of steps.
class Trace {
 public:
  using Facts = Definitions::Facts;

  // Throws Error for a file that is foreign, of a newer format, or not sound. Of what lies past
  // `extent` it knows nothing, not even whether it is whole.
  explicit Trace(std::filesystem::path path, const Extent& extent = {});
  // For a process whose steps another tool dumped at `path`. The text of `facts` must outlive it.
  Trace(std::filesystem::path path, Process process, Facts facts,
        std::unique_ptr<StepSource> source, std::string interruption = {});
  // Of what excerpt() gave.
  static Trace of_excerpt(std::string_view bytes);

  // Takes in what has been written since. Steps that were loaded before must not be used after it.
  void catch_up(const Extent& extent = {});

  // Frees its texts, stacks and settings. Each load() then reads them again.
  void put_aside();

  // Takes what has been read of its files out of the process's memory. It stays readable.
  void release_pages() const;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] Process process() const { return process_; }
  [[nodiscard]] Facts facts() const { return definitions()->facts; }
  // Not for settings.
  [[nodiscard]] std::string_view fact(std::string_view key) const;
  [[nodiscard]] const std::vector<Gap>& gaps() const { return gaps_; }
  [[nodiscard]] size_t bytes() const;
  [[nodiscard]] size_t bytes_per_step() const;  // Roughly.
  [[nodiscard]] bool is_imported() const { return source_ != nullptr; }

  // Why the trace ends before its recording did, as a sentence; empty if it is whole.
  [[nodiscard]] const std::string& interruption() const { return interruption_; }

  [[nodiscard]] bool is_being_written() const { return !closed_ && File::is_locked(path_); }
  [[nodiscard]] int64_t last_finished_step() const { return last_finished_step_; }

  // What the user should know before trusting a result: interruption, gaps, missing tensors.
  [[nodiscard]] std::vector<std::string> caveats() const;

  [[nodiscard]] std::vector<int64_t> steps() const;
  [[nodiscard]] bool has_steps() const { return !steps_.entries().empty(); }
  [[nodiscard]] bool has_step(int64_t number) const { return steps_.contains(number); }
  [[nodiscard]] bool has_step_after(int64_t number) const {
    return has_steps() && steps_.entries().back().number > number;
  }
  [[nodiscard]] Step load(int64_t number) const;
  // The bytes of a trace with only this step, and no whole tensors.
  [[nodiscard]] std::string excerpt(int64_t number) const;

 private:
  struct StepFile {
    Mapping records;
    Mapping tensors;
    size_t end = 0;
  };

  Trace() = default;
  void index_new_records(const Extent& extent);
  [[nodiscard]] bool covers(const Extent& extent) const;
  void open_step_files();
  void skip_by_index(const Extent& extent);
  [[nodiscard]] std::shared_ptr<Definitions> definitions() const;
  [[nodiscard]] std::span<const std::byte> records_of(int64_t number) const;
  void check_header() const;
  void index(RecordType type, ByteReader& in, size_t next_offset);
  void add_gap(Gap gap);
  [[nodiscard]] Error unsound(size_t offset, const Error& cause) const;

  std::filesystem::path path_;
  std::shared_ptr<const Mapping> file_ = std::make_shared<Mapping>();
  std::vector<std::shared_ptr<const Mapping>> earlier_files_;
  bool has_lent_text_ = false;
  Mapping tensors_;
  Process process_;
  std::unique_ptr<StepSource> source_;
  std::shared_ptr<Definitions> definitions_ = std::make_shared<Definitions>();  // Null if aside.
  DefiningStretches defining_stretches_;
  std::vector<std::pair<std::string, std::string>> facts_aside_;
  StepIndex steps_;
  std::map<int64_t, StepFile> step_files_;
  std::vector<Gap> gaps_;
  size_t indexed_steps_ = 0;  // Those past the extent too.
  size_t end_ = kFileHeaderBytes;
  int64_t last_finished_step_ = -1;
  bool closed_ = false;
  bool has_enough_ = false;  // It goes on after `end_`.
  bool tensors_missing_ = false;
  std::string interruption_;
};

}  // namespace numprobe
