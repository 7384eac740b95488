#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "record/operand.h"
#include "record/summary_source.h"
#include "trace/trace_writer.h"

namespace numprobe {

// How much a call needs to know about a tensor.
enum class Reading : uint8_t {
  kName,      // Only which value it is.
  kResult,    // Its summary, unless it is a view of a known value or may not be written yet.
  kBoundary,  // Its own summary, unless it may not be written yet.
  kConsumed,  // An operator reads it, so it is written. A known base's summary will do.
  kFinal,     // It is written, and its own summary is needed.
};

struct ValueRequest {
  Reading reading = Reading::kName;
  Origin origin = Origin::kResult;  // If the value is new and nothing explains it.
  bool keep = false;                // Store its elements.
  bool verify = false;              // Read it again even if it is known.
  bool is_handed_out = false;       // A module returns it or the user saves it, so it is written.
  // A call that should have written it came after this value. If no operator has, a raw kernel may.
  ValueId stale_up_to = 0;
};

// Knows which value each stretch of memory holds during one step, so that a value is summarised
// once and every later use is an edge to it. It follows writes itself: a framework's version
// counters move after the operator, and some tensors have none.
class ValueTable {
 public:
  ValueTable(TraceWriter& writer, SummarySource& source) : writer_(writer), source_(source) {}

  // Whether last_summary() is to know tensors on a device too.
  void wait_for_devices(bool waits) { waits_ = waits; }

  // The value that `operand` holds now.
  ValueId find(const Operand& operand, ValueRequest request);

  // Before find() for an anonymous operand: reads it, and drops what is known of its memory unless
  // that is still true. With `anywhere`, a known value of the same content is taken to have moved.
  void recognise(Operand& operand, bool anywhere);

  // Records that `operand` was just written. `pending` memory is still being filled by another
  // thread, and is read only when an operator consumes it.
  ValueId write(const Operand& operand, ValueRequest request, bool pending = false);

  // Notes a write by a call that is not recorded.
  void write_unseen(const Operand& operand);

  // A kernel that is no operator may write the storage. Its values are read again at their next
  // use.
  void expose(uint64_t storage);

  // At the end of a step: counts it as changed too late, if it is still exposed and has changed.
  void settle(const Operand& operand);

  // How many exposed operands have turned out changed, too late to record it; since the last call.
  int64_t take_late_changes() { return std::exchange(late_changes_, 0); }

  // The statistics of the value that the last find() or write() returned, if they are known.
  [[nodiscard]] const Summary* last_summary() const { return last_summary_.get(); }

  void forget(uint64_t storage) { storages_.erase(storage); }
  void clear() {
    storages_.clear();
    contents_.clear();
  }

 private:
  struct Span {
    uintptr_t begin;
    uintptr_t end;
    bool dense;

    static Span of(const TensorView& view, const Axes& footprint);
    [[nodiscard]] bool overlaps(Span other) const { return begin < other.end && other.begin < end; }
    [[nodiscard]] bool covers(Span other) const {
      return dense && begin <= other.begin && other.end <= end;
    }
  };

  // What a value shares with its reshapes.
  struct Data {
    std::shared_ptr<const Summary> summary;
    bool kept = false;
    bool is_exposed = false;
    bool is_coming = false;  // From a device.
    RowCut stored_rows;

    [[nodiscard]] bool is_read() const { return summary || is_coming; }
  };

  enum class Readiness : uint8_t { kWritten, kPending, kUninitialized };

  struct Entry {
    ValueId id = 0;
    ValueId base = 0;  // Its own id, unless it is a view.
    DType dtype = DType::kOpaque;
    Layout layout;
    std::optional<Shard> shard;
    Axes traversal;
    Axes footprint;
    Span span{};
    Readiness readiness = Readiness::kWritten;
    bool stale = false;  // Part of it has been overwritten.
    std::shared_ptr<Data> data;
    std::shared_ptr<Data> base_data;
  };

  struct Storage {
    std::vector<Entry> entries;  // Oldest first.
    bool written_unseen = false;
  };

  struct Content {
    ValueId id;
    bool is_base;
    DType dtype;
    Layout layout;
    std::shared_ptr<Data> data;
  };

  static Entry describe(const Operand& operand);
  static Entry* entry_at(Storage& storage, const Operand& operand);
  void adopt(Storage& storage, const Operand& operand);
  static void overwrite(Storage& storage, const Entry& written);
  static std::vector<ValueId> parents_of(const Storage& storage, Entry& entry);
  Entry* match(Storage& storage, Entry& wanted);
  Entry& add(Storage& storage, Entry entry, Value value);
  Entry& add_unknown(Storage& storage, Entry entry, ValueRequest request);
  bool has_changed(const Storage& storage, const Entry& entry, const Operand& operand, bool waits);
  void verify_later(const Entry& entry, const Operand& operand);
  Entry& replace_unseen(Storage& storage, const Operand& operand, ValueId previous);
  ValueId add_without_memory(const Operand& operand, Origin origin);
  void submit(const Entry& entry, const Operand& operand, bool keep);
  void store_rows(const Entry& entry, const Operand& operand);
  [[nodiscard]] uint64_t digest_of(const Operand& operand);
  ValueId complete(Entry& entry, const Operand& operand, ValueRequest request);

  TraceWriter& writer_;
  SummarySource& source_;
  bool waits_ = false;
  int64_t late_changes_ = 0;
  std::unordered_map<uint64_t, Storage> storages_;
  std::unordered_map<uint64_t, Content> contents_;  // Of anonymous operands, by digest.
  std::shared_ptr<const Summary> last_summary_;
};

}  // namespace numprobe
