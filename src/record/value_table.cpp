#include "record/value_table.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace numprobe {
namespace {

// Bounds the search in a flat buffer with very many views. A forgotten view is only read again.
constexpr size_t kMostEntries = 4096;

bool is_written(Reading reading) {
  return reading == Reading::kConsumed || reading == Reading::kFinal;
}

Operand without_repeats(Operand operand) {
  Layout& layout = operand.view.layout;
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.strides[axis] == 0) layout.shape[axis] = 1;
  }
  return operand;
}

// Such a view is compared through its base. A small one is read, so that it compares with a copy.
bool is_large_broadcast(const Operand& operand) {
  constexpr int64_t kMostRepeats = int64_t{1} << 22;
  const Layout& layout = operand.view.layout;
  return std::ranges::count(layout.strides, 0) > 0 && !operand.shard && !operand.stores_rows &&
         !operand.is_anonymous &&
         element_count(layout.shape) >
             kMostRepeats + element_count(without_repeats(operand).view.layout.shape);
}

}  // namespace

ValueTable::Span ValueTable::Span::of(const TensorView& view, const Axes& footprint) {
  const auto begin = reinterpret_cast<uintptr_t>(view.data);
  return {begin, begin + static_cast<size_t>(extent(view.layout)) * info(view.dtype).bytes,
          footprint.empty() || (footprint.size() == 1 && footprint[0].stride == 1)};
}

ValueTable::Entry ValueTable::describe(const Operand& operand) {
  Entry entry;
  entry.dtype = operand.view.dtype;
  entry.layout = operand.view.layout;
  entry.shard = operand.shard;
  entry.traversal = traversal(entry.layout);
  entry.footprint = footprint(entry.layout);
  entry.span = Span::of(operand.view, entry.footprint);
  return entry;
}

ValueTable::Entry* ValueTable::entry_at(Storage& storage, const Operand& operand) {
  const auto same = std::ranges::find_if(storage.entries | std::views::reverse, [&](auto& known) {
    return !known.stale && known.span.begin == reinterpret_cast<uintptr_t>(operand.view.data) &&
           known.dtype == operand.view.dtype && known.layout == operand.view.layout &&
           known.shard == operand.shard;
  });
  return same.base() == storage.entries.begin() ? nullptr : &*same;
}

void ValueTable::recognise(Operand& operand, bool anywhere) {
  if (!operand.has_memory()) return;
  Storage& storage = storages_[operand.storage];
  const Entry* entry = entry_at(storage, operand);
  if (entry != nullptr && !entry->data->summary) return;
  if (!operand.summary) operand.summary = source_.read(operand.host_view(), operand);
  if (entry != nullptr && entry->data->summary->digest == operand.summary->digest) return;
  storage.entries.clear();
  if (anywhere) adopt(storage, operand);
}

void ValueTable::adopt(Storage& storage, const Operand& operand) {
  const auto found = contents_.find(operand.summary->digest);
  if (found == contents_.end()) return;
  const Content& known = found->second;
  if (known.dtype != operand.view.dtype || known.data->summary->count != operand.summary->count) {
    return;
  }
  Entry entry = describe(operand);
  if (known.is_base && known.layout == entry.layout) {
    entry.id = entry.base = known.id;
    entry.data = entry.base_data = known.data;
    storage.entries.push_back(std::move(entry));
    return;
  }
  Value value;
  value.origin = Origin::kAssembled;
  value.parents = std::vector{known.id};
  complete(add(storage, std::move(entry), std::move(value)), operand, {Reading::kBoundary});
}

ValueId ValueTable::find(const Operand& operand, ValueRequest request) {
  if (!operand.has_memory()) return add_without_memory(operand, request.origin);
  if (request.reading != Reading::kName && is_large_broadcast(operand)) {
    if (!operand.fetch) find(without_repeats(operand), request);
    request.reading = operand.fetch ? Reading::kResult : Reading::kName;
  }
  if (operand.is_anonymous) {
    // Its own summary is what it will be known by.
    if (request.reading == Reading::kResult) request.reading = Reading::kBoundary;
    if (operand.is_computed && request.origin == Origin::kExternal)
      request.origin = Origin::kUnseen;
    request.verify = false;
  }
  Storage& storage = storages_[operand.storage];
  Entry* entry = entry_at(storage, operand);
  if (entry == nullptr) {
    Entry wanted = describe(operand);
    entry = match(storage, wanted);
    if (entry == nullptr) {
      return complete(add_unknown(storage, std::move(wanted), request), operand, request);
    }
  }
  if (entry->id <= request.stale_up_to && !operand.fetch && !operand.is_anonymous) {
    request.verify = true;
    request.origin = Origin::kResult;
  }
  if (entry->readiness == Readiness::kUninitialized &&
      (is_written(request.reading) || request.is_handed_out)) {
    entry = &replace_unseen(storage, operand, entry->id);
  } else if (request.reading != Reading::kName) {
    const bool is_exposed = std::exchange(entry->base_data->is_exposed, false);
    const bool is_doubted = operand.is_exposed && !operand.is_anonymous;
    if (is_doubted && !is_exposed && !request.verify && operand.submit && !operand.summary) {
      verify_later(*entry, operand);
    } else if ((request.verify || is_exposed || is_doubted) &&
               has_changed(storage, *entry, operand, request.verify)) {
      if (request.verify && request.origin == Origin::kResult) return write(operand, request);
      entry = &replace_unseen(storage, operand, entry->id);
    }
  }
  if (request.reading == Reading::kResult && entry->base != entry->id) {
    request.reading = Reading::kName;
  }
  return complete(*entry, operand, request);
}

// Unless it `waits`, a tensor on a device is taken to have, and the reader compares the digests.
bool ValueTable::has_changed(const Storage& storage, const Entry& entry, const Operand& operand,
                             bool waits) {
  if (!waits && operand.submit && !operand.summary) return entry.data->is_read();
  if (!entry.base_data->summary) return false;
  // A rearranged view is checked through its base, which occupies the same memory.
  const auto base = std::ranges::find(storage.entries, entry.base, &Entry::id);
  Operand checked = operand;
  const bool through_base = !entry.data->summary && !operand.fetch && base != storage.entries.end();
  if (through_base) checked.view.layout = base->layout;
  const Summary* known = (through_base ? entry.base_data : entry.data)->summary.get();
  return known != nullptr && digest_of(checked) != known->digest;
}

// Most such tensors have not changed, and the host is not to wait for the device to say so.
void ValueTable::verify_later(const Entry& entry, const Operand& operand) {
  if (!entry.data->is_read()) return;
  source_.order(operand, false, [this, data = entry.data](const auto& summary, auto&) {
    if (data->summary && data->summary->digest != summary->digest) ++late_changes_;
  });
}

void ValueTable::settle(const Operand& operand) {
  if (!operand.has_memory()) return;
  Storage& storage = storages_[operand.storage];
  const Entry* entry = entry_at(storage, operand);
  if (entry == nullptr || !std::exchange(entry->base_data->is_exposed, false)) return;
  if (entry->readiness == Readiness::kWritten && operand.submit)
    return verify_later(*entry, operand);
  if (entry->readiness == Readiness::kUninitialized || has_changed(storage, *entry, operand, false))
    ++late_changes_;
}

void ValueTable::expose(uint64_t storage) {
  const auto found = storages_.find(storage);
  if (found == storages_.end()) return;
  for (const Entry& entry : found->second.entries) entry.base_data->is_exposed = true;
}

// Adds `wanted` as a view of a known value that holds the same elements, if there is one.
ValueTable::Entry* ValueTable::match(Storage& storage, Entry& wanted) {
  if (wanted.shard) return nullptr;
  for (const Entry& base : storage.entries | std::views::reverse) {
    if (base.stale || base.base != base.id || base.shard || base.dtype != wanted.dtype ||
        base.span.begin != wanted.span.begin || base.span.end != wanted.span.end ||
        base.footprint != wanted.footprint) {
      continue;
    }
    Value value;
    value.base = wanted.base = base.id;
    value.relation =
        base.traversal == wanted.traversal ? Relation::kReshaped : Relation::kRearranged;
    wanted.readiness = base.readiness;
    wanted.base_data = base.data;
    wanted.data = value.relation == Relation::kReshaped ? base.data : std::make_shared<Data>();
    return &add(storage, std::move(wanted), std::move(value));
  }
  return nullptr;
}

// The values whose memory `entry` shares. It takes over the least ready of their states.
std::vector<ValueId> ValueTable::parents_of(const Storage& storage, Entry& entry) {
  std::vector<ValueId> parents;
  for (const Entry& known : storage.entries | std::views::reverse) {
    if (known.base != known.id || !known.span.overlaps(entry.span)) continue;
    parents.push_back(known.id);
    entry.readiness = std::max(entry.readiness, known.readiness);
    if (known.span.covers(entry.span)) break;
  }
  return parents;
}

ValueTable::Entry& ValueTable::add_unknown(Storage& storage, Entry entry, ValueRequest request) {
  Value value;
  value.origin = request.origin;
  std::vector<ValueId> parents = parents_of(storage, entry);
  if (request.origin != Origin::kResult) {
    if (!parents.empty()) value.origin = Origin::kAssembled;
    if (storage.written_unseen || (request.verify && !parents.empty())) {
      value.origin = Origin::kUnseen;
    }
    value.parents = std::move(parents);
  }
  if (is_written(request.reading)) entry.readiness = Readiness::kWritten;
  return add(storage, std::move(entry), std::move(value));
}

// For memory that a kernel wrote behind the framework's back.
ValueTable::Entry& ValueTable::replace_unseen(Storage& storage, const Operand& operand,
                                              ValueId previous) {
  Entry entry = describe(operand);
  Value value;
  value.origin = Origin::kUnseen;
  value.parents = std::vector{previous};
  overwrite(storage, entry);
  return add(storage, std::move(entry), std::move(value));
}

ValueId ValueTable::write(const Operand& operand, ValueRequest request, bool pending) {
  if (!operand.has_memory()) return add_without_memory(operand, request.origin);
  Storage& storage = storages_[operand.storage];
  Entry entry = describe(operand);
  if (pending) entry.readiness = Readiness::kPending;
  if (request.origin == Origin::kUninitialized) entry.readiness = Readiness::kUninitialized;
  overwrite(storage, entry);
  Value value;
  value.origin = request.origin;
  return complete(add(storage, std::move(entry), std::move(value)), operand, request);
}

void ValueTable::write_unseen(const Operand& operand) {
  if (!operand.has_memory()) return;
  Storage& storage = storages_[operand.storage];
  storage.written_unseen = true;
  if (!storage.entries.empty()) overwrite(storage, describe(operand));
}

void ValueTable::overwrite(Storage& storage, const Entry& written) {
  std::erase_if(storage.entries, [&](const Entry& known) {
    return written.span.covers(known.span) ||
           (known.span.begin == written.span.begin && known.footprint == written.footprint);
  });
  for (Entry& known : storage.entries) {
    known.stale = known.stale || known.span.overlaps(written.span);
  }
}

ValueTable::Entry& ValueTable::add(Storage& storage, Entry entry, Value value) {
  value.dtype = entry.dtype;
  value.layout = entry.layout;
  value.shard = entry.shard;
  entry.id = writer_.add_value(value);
  if (entry.base == 0) {
    entry.base = entry.id;
    entry.data = entry.base_data = std::make_shared<Data>();
  }
  if (storage.entries.size() >= kMostEntries) {
    storage.entries.erase(storage.entries.begin(), storage.entries.begin() + kMostEntries / 2);
  }
  return storage.entries.emplace_back(std::move(entry));
}

ValueId ValueTable::add_without_memory(const Operand& operand, Origin origin) {
  Value value;
  value.dtype = operand.view.dtype;
  value.origin = origin == Origin::kExternal ? Origin::kUnseen : origin;
  value.layout = Layout::row_major(operand.view.layout.shape);
  last_summary_ = nullptr;
  return writer_.add_value(value);
}

void ValueTable::submit(const Entry& entry, const Operand& operand, bool keep) {
  source_.order(operand, keep,
                [this, id = entry.id, dtype = entry.dtype, data = entry.data](
                    std::shared_ptr<const Summary> summary, const TensorView& elements) {
                  if (!data->summary)
                    writer_.add_summary(id, dtype, *(data->summary = std::move(summary)));
                  if (elements.data != nullptr) writer_.add_content(id, elements, *data->summary);
                });
  entry.data->is_coming = true;
  entry.data->kept = entry.data->kept || keep;
  waits_ ? source_.collect(true) : source_.poll();
}

void ValueTable::store_rows(const Entry& entry, const Operand& operand) {
  entry.data->stored_rows = operand.cut;
  const auto store = [this, id = entry.id](const std::shared_ptr<const RowSketches>& rows) {
    if (rows) writer_.add_rows(id, rows->view());
  };
  if (operand.rows) return store(operand.rows);
  for (const auto& summary : {operand.summary, entry.data->summary}) {
    if (summary && summary->rows && summary->rows->cut == operand.cut) return store(summary->rows);
  }
  operand.submit ? source_.order_rows(operand, store) : store(source_.read_rows(operand));
}

uint64_t ValueTable::digest_of(const Operand& operand) {
  if (operand.summary) return operand.summary->digest;
  if (!operand.submit) return source_.read(operand.host_view(), operand)->digest;
  const auto digest = std::make_shared<uint64_t>();
  source_.order(operand, false,
                [digest](const auto& summary, auto&) { *digest = summary->digest; });
  source_.collect(true);
  return *digest;
}

// Reads and stores as much of the value as the request asks for and is safe.
ValueId ValueTable::complete(Entry& entry, const Operand& operand, ValueRequest request) {
  if (is_written(request.reading)) entry.readiness = Readiness::kWritten;
  if (request.reading != Reading::kName && entry.readiness == Readiness::kWritten) {
    Data& data = *entry.data;
    const bool own = request.reading == Reading::kBoundary || request.reading == Reading::kFinal;
    const bool keep =
        (request.keep || operand.stores_elements) && !data.kept && !entry.base_data->kept;
    const bool is_due = keep || (!data.is_read() && (own || !entry.base_data->is_read()));
    if (is_due && operand.submit && !operand.summary) {
      submit(entry, operand, keep);
    } else if (is_due) {
      const TensorView host = keep || !operand.summary ? operand.host_view() : TensorView{};
      if (!data.summary) {
        data.summary = operand.summary ? operand.summary : source_.read(host, operand);
        writer_.add_summary(entry.id, entry.dtype, *data.summary);
        if (operand.is_anonymous && data.summary->is_distinctive()) {
          contents_.insert_or_assign(
              data.summary->digest,
              Content{entry.id, entry.base == entry.id, entry.dtype, entry.layout, entry.data});
        }
      }
      if (keep && host.data != nullptr) writer_.add_content(entry.id, host, *data.summary);
      data.kept = data.kept || keep;
    }
    if (operand.stores_rows && data.stored_rows != operand.cut) store_rows(entry, operand);
  }
  last_summary_ = entry.data->summary ? entry.data->summary : entry.base_data->summary;
  return entry.id;
}

}  // namespace numprobe
