#include "msprobe/export/entry_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <ranges>

#include "kernels/checksum.h"
#include "kernels/summarize.h"
#include "match/measure.h"
#include "msprobe/export/dtype_text.h"
#include "msprobe/export/tensor_files.h"

namespace numprobe {
namespace {

// Leaves room for an extension, a hash and the suffix of a temporary file.
constexpr size_t kMaxFileName = 220;

bool is_position(const std::string& part) { return number_after("", part).has_value(); }

// NaN, Inf and masks are counted apart in a summary, and here they spread as in plain arithmetic.
std::array<double, 4> plain_statistics(const Summary& summary, DType dtype) {
  if (summary.nans > 0) return {NAN, NAN, NAN, NAN};
  const double mask = -info(dtype).largest;
  const auto count = static_cast<double>(summary.count);
  const auto masks = static_cast<double>(summary.masks);
  double max = summary.ordinary() > 0 ? summary.max : summary.masks > 0 ? mask : -HUGE_VAL;
  double min = summary.masks > 0 ? mask : summary.ordinary() > 0 ? summary.min : HUGE_VAL;
  double mean =
      summary.mean * (static_cast<double>(summary.ordinary()) / count) + mask * (masks / count);
  if (summary.positive_infs > 0) mean += max = HUGE_VAL;
  if (summary.negative_infs > 0) mean += min = -HUGE_VAL;
  return {max, min, mean,
          summary.non_finite() > 0 ? HUGE_VAL : std::hypot(summary.norm, mask * std::sqrt(masks))};
}

std::string spelled_checksum(const Summary* summary, std::string_view summary_mode) {
  if (summary == nullptr || !summary->checksum) return "";
  return summary_mode == "xor" ? fmt::format("0x{:016x}", *summary->checksum)
                               : fmt::format("{:08x}", *summary->checksum);
}

}  // namespace

std::string checksum_text(const Step& step, ValueId value, std::string_view summary_mode) {
  return spelled_checksum(step.values[value].summary.get(), summary_mode);
}

bool gives_non_finite(const Step& step, const Entry& entry) {
  return std::ranges::any_of(entry.outputs, [&](const Slot& slot) {
    const Summary* summary = step.statistics_of(slot.value);
    return summary != nullptr && summary->non_finite() > 0;
  });
}

std::vector<EntryWriter::Leaf> EntryWriter::leaves_of(const std::vector<Slot>& slots) {
  std::vector<Leaf> leaves;
  for (const Slot& slot : slots) {
    Leaf& leaf = leaves.emplace_back(Leaf{{}, &slot});
    for (const auto part : slot.name | std::views::split('.'))
      leaf.path.emplace_back(part.begin(), part.end());
    if (slot.index > 0) leaf.path.push_back(std::to_string(slot.index - 1));
  }
  return leaves;
}

void EntryWriter::write(const Entry& entry, bool with_files) {
  with_files_ = with_files;
  crops_ = config_.crops;
  if (entry.request) crops_.push_back(*entry.request);
  json_.key(entry.name);
  if (entry.type == Entry::Type::kDebug)
    return write_nested(leaves_of(entry.outputs), 1, entry.name);
  json_.object([&] {
    if (entry.type == Entry::Type::kForward) {
      write_forward(entry);
    } else if (entry.type == Entry::Type::kBackward) {
      if (config_.inputs) write_each("input", entry.inputs, entry.name + ".input");
      if (config_.outputs) write_each("output", entry.outputs, entry.name + ".output");
    } else {
      for (const Slot& slot : entry.outputs) {
        json_.key(slot.name).list(
            [&] { write_tensor(slot, fmt::format("{}.{}", entry.name, slot.name)); });
      }
    }
    if (config_.task == "nan_check")
      json_.key("is_nan").value(gives_non_finite(step_, entry) ? 1 : 0);
  });
}

void EntryWriter::write_forward(const Entry& entry) {
  const Call& call = step_.calls[entry.call];
  if (config_.inputs && call.is_operation()) {
    write_each("input_args", entry.inputs, entry.name + ".input");
    json_.key("input_kwargs");
    write_members({}, 0, "");
  } else if (config_.inputs) {
    const std::vector<Leaf> leaves = leaves_of(entry.inputs);
    const auto keywords = std::ranges::find_if(
        leaves, [](const Leaf& leaf) { return leaf.path.empty() || leaf.path[0] != "args"; });
    json_.key("input_args");
    keywords == leaves.begin() ? write_scalar(Dims{})
                               : write_nested({leaves.begin(), keywords}, 1, entry.name + ".input");
    json_.key("input_kwargs");
    write_members({keywords, leaves.end()}, 0, entry.name + ".kwargs");
  }
  if (config_.outputs && call.is_operation()) {
    write_each("output", entry.outputs, entry.name + ".output");
  } else if (config_.outputs) {
    // Anything but a tuple is wrapped in a list.
    const std::vector<Leaf> leaves = leaves_of(entry.outputs);
    const bool is_tuple =
        !leaves.empty() && leaves[0].path.size() > 1 && is_position(leaves[0].path[1]);
    json_.key("output");
    is_tuple ? write_nested(leaves, 1, entry.name + ".output")
             : json_.list([&] { write_nested(leaves, 1, entry.name + ".output.0"); });
  }
  if (entry.is_module) {
    json_.key("parameters");
    write_members(leaves_of(entry.parameters), 0, entry.name + ".parameters");
  }
  if (!is_mindspore_) json_.key("is_recompute").value(call.has(kRecomputed));
}

void EntryWriter::write_each(std::string_view key, const std::vector<Slot>& slots,
                             const std::string& file) {
  json_.key(key).list([&] {
    for (size_t i = 0; i < slots.size(); ++i) {
      const auto* list = slots[i].as<Dims>();
      if (slots.size() == 1 && list != nullptr && list->empty()) break;
      slots[i].value != 0 ? write_tensor(slots[i], fmt::format("{}.{}", file, i))
                          : write_scalar(slots[i].scalar);
    }
  });
}

void EntryWriter::write_nested(Leaves leaves, size_t depth, const std::string& file) {
  if (leaves.empty()) return write_scalar({});
  if (leaves[0].path.size() <= depth) {
    const Slot& slot = *leaves[0].slot;
    return slot.value != 0 ? write_tensor(slot, file) : write_scalar(slot.scalar);
  }
  if (!is_position(leaves[0].path[depth])) return write_members(leaves, depth, file);
  json_.list([&] {
    // A position without a slot held None.
    for (size_t position = 0; !leaves.empty() && position < kMaxSlots; ++position) {
      const std::string key = std::to_string(position);
      const auto rest = std::ranges::find_if(
          leaves, [&](auto& leaf) { return leaf.path.size() <= depth || leaf.path[depth] != key; });
      write_nested({leaves.begin(), rest}, depth + 1, fmt::format("{}.{}", file, key));
      leaves = {rest, leaves.end()};
      const auto next = leaves.empty() || leaves[0].path.size() <= depth
                            ? std::nullopt
                            : number_after("", leaves[0].path[depth]);
      if (!next || std::cmp_less_equal(*next, position)) break;
    }
  });
}

void EntryWriter::write_members(Leaves leaves, size_t depth, const std::string& file) {
  json_.object([&] {
    while (!leaves.empty() && leaves[0].path.size() > depth) {
      const std::string& key = leaves[0].path[depth];
      const auto rest = std::ranges::find_if(
          leaves, [&](auto& leaf) { return leaf.path.size() <= depth || leaf.path[depth] != key; });
      json_.key(key);
      write_nested({leaves.begin(), rest}, depth + 1, fmt::format("{}.{}", file, key));
      leaves = {rest, leaves.end()};
    }
  });
}

void EntryWriter::write_scalar(const Scalar& scalar) {
  if (const auto* list = std::get_if<Dims>(&scalar))
    return json_.array(*list, [&](int64_t item) { write_scalar(item); });
  // numprobe.msprobe gives other arguments as their record, which the trace may have cut short.
  const auto* setting = std::get_if<Setting>(&scalar);
  if (setting != nullptr && setting->text.starts_with('{') &&
      setting->text.size() < kMaxTextBytes - 4) {
    return json_.raw(setting->text);
  }
  if (setting != nullptr || std::holds_alternative<std::monostate>(scalar)) return json_.null();
  constexpr std::array kTypes{"", "bool", "int", "float", "str"};
  json_.object([&] {
    json_.key("type").value(kTypes.at(scalar.index()));
    json_.key("value");
    if (const auto* flag = std::get_if<bool>(&scalar)) json_.value(*flag);
    if (const auto* integer = std::get_if<int64_t>(&scalar)) json_.value(*integer);
    if (const auto* number = std::get_if<double>(&scalar)) json_.value(*number);
    if (const auto* text = std::get_if<std::string>(&scalar)) json_.value(*text);
  });
}

// A broadcast has each element of its summary `repeats` times.
void EntryWriter::write_statistics(const Summary* summary, DType dtype, const Dims& shape,
                                   double repeats) {
  constexpr std::array kKeys{"Max", "Min", "Mean", "Norm"};
  const bool is_known = summary != nullptr && summary->count > 0 && !is_complex(dtype);
  std::array<double, 4> numbers{};
  if (is_known) {
    numbers = plain_statistics(*summary, dtype);
    numbers[3] *= std::sqrt(repeats);
    if (shape.empty()) numbers.fill(numbers[0]);
  }
  const bool has_sums =
      dtype != DType::kBool && (shape.empty() || is_inexact(dtype) || is_mindspore_);
  for (size_t i = 0; i < kKeys.size(); ++i) {
    const std::vector<std::string>& chosen = config_.kernel_statistics;
    if (!chosen.empty() && std::ranges::count(chosen, kPlainStatistics[i]) == 0) continue;
    json_.key(kKeys[i]);
    if (!is_known || (i >= 2 && !has_sums)) {
      json_.null();
    } else if (dtype == DType::kBool) {
      json_.value(numbers[i] != 0);
    } else if (!is_inexact(dtype) && !is_mindspore_ && std::abs(numbers[i]) < 0x1p63) {
      json_.value(static_cast<int64_t>(numbers[i]));
    } else {
      json_.value(dtype == DType::kFloat64 ? numbers[i] : static_cast<float>(numbers[i]));
    }
  }
}

void EntryWriter::write_checksum(const Summary* summary, DType dtype, const Dims& shape) {
  const std::string checksum = spelled_checksum(summary, config_.summary_mode);
  if (checksum.empty()) return;
  const bool is_number = config_.summary_mode == "xor" && shape.empty() && is_inexact(dtype) &&
                         summary->count == 1 && summary->ordinary() == 1;
  is_number ? json_.key("md5").value(summary->mean) : json_.key("md5").value(checksum);
}

void EntryWriter::write_tensor(const Slot& slot, const std::string& file) {
  const Value& value = step_.values[slot.value];
  const TensorView whole =
      with_files_ || !crops_.empty() ? step_.content_of(slot.value) : TensorView{};
  const std::optional<CroppedTensor> part =
      crops_.empty() ? std::nullopt : cropped(whole, value.shape(), crops_);
  const TensorView& content = part ? part->view : whole;
  const Dims& shape = part ? content.layout.shape : value.shape();
  const Summary* summary = step_.statistics_of(slot.value);
  double repeats = 1;
  Summary of_part;
  if (part) {
    of_part = summarize(content, *make_thread_pool(1));
    if (config_.summary_mode != "statistics")
      of_part.checksum =
          checksum_of(content, config_.summary_mode == "xor" ? Checksum::kXor : Checksum::kCrc32);
    summary = &of_part;
  } else if (summary != nullptr && summary->count > 0) {
    repeats = Magnitude::of(step_, slot.value).count / static_cast<double>(summary->count);
  }
  json_.object([&] {
    json_.key("type").value(is_mindspore_ ? "mindspore.Tensor" : "torch.Tensor");
    json_.key("dtype").value(dtype_text(value.dtype, is_mindspore_));
    json_.key("shape").array(shape);
    if (config_.summary_mode != "xor") write_statistics(summary, value.dtype, shape, repeats);
    if (!is_mindspore_) json_.key("requires_grad").value(slot.requires_grad);
    if (with_files_ && content.data != nullptr) {
      std::string name = file.substr(0, kMaxFileName) + (is_mindspore_ ? ".npy" : ".pt");
      if (file.size() > kMaxFileName)
        name = fmt::format("{:x}.{}", std::hash<std::string>{}(file), name);
      std::ranges::replace(name, '/', '_');
      std::filesystem::create_directories(folder_);
      (is_mindspore_ ? write_npy : write_pt)(folder_ / name, content, shape);
      json_.key("data_name").value(name);
    }
    write_checksum(part ? summary : value.summary.get(), value.dtype, shape);
  });
}

}  // namespace numprobe
