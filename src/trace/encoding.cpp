#include "trace/encoding.h"

#include <algorithm>
#include <array>

#include "trace/format.h"

namespace numprobe {
namespace {

enum class ScalarTag : uint8_t {
  kNone,
  kBool,
  kInteger,
  kFloat,
  kString,
  kIntegers,
  kSetting,
  kLast = kSetting,
};

struct ScalarWriter {
  ByteWriter& out;

  void operator()(std::monostate /*none*/) const {}
  void operator()(bool value) const { out.natural(value ? 1 : 0); }
  void operator()(int64_t value) const { out.integer(value); }
  void operator()(double value) const { out.fixed(value); }
  void operator()(const std::string& value) const { out.string(clipped(value)); }
  void operator()(const Dims& value) const { out.integers(value); }
  void operator()(const Setting& value) const { out.string(clipped(value.text)); }
};

enum class ShardTag : uint8_t { kWhole, kPart, kPartialSum, kLast = kPartialSum };

enum class SketchTag : uint8_t { kZero, kFloats, kDoubles, kLast = kDoubles };

using FloatSketch = std::array<float, kSketchBuckets>;

SketchTag sketch_tag(const Summary& summary, DType dtype) {
  if (summary.norm == 0) return SketchTag::kZero;
  const DTypeInfo& type = info(info(dtype).component);
  const bool float_suffices = type.bytes < 4 || type.component == DType::kFloat32;
  const bool in_range = summary.norm > 0x1p-100 && summary.norm < 0x1p100;
  return float_suffices && in_range ? SketchTag::kFloats : SketchTag::kDoubles;
}

bool strides_in_range(const Layout& layout) {
  for (size_t dim = 0; dim < layout.shape.size(); ++dim) {
    const int64_t stride = layout.strides[dim];
    if (stride < 0 || stride > (int64_t{1} << 56) / std::max<int64_t>(layout.shape[dim], 1)) {
      return false;
    }
  }
  return true;
}

}  // namespace

std::string_view clipped(std::string_view text) {
  if (text.size() <= kMaxTextBytes) return text;
  size_t end = kMaxTextBytes;
  while (end > 0 && (static_cast<uint8_t>(text[end]) & 0xc0) == 0x80) --end;
  return text.substr(0, end);
}

void write_scalar(ByteWriter& out, const Scalar& scalar) {
  static_assert(std::variant_size_v<Scalar> == static_cast<size_t>(ScalarTag::kLast) + 1);
  out.natural(scalar.index());
  std::visit(ScalarWriter{out}, scalar);
}

Scalar read_scalar(ByteReader& in) {
  // clang-format off
  switch (in.enumerator<ScalarTag>("scalar type")) {
    case ScalarTag::kNone:     break;
    case ScalarTag::kBool:     return in.natural() != 0;
    case ScalarTag::kInteger:  return in.integer();
    case ScalarTag::kFloat:    return in.fixed<double>();
    case ScalarTag::kString:   return std::string(in.string());
    case ScalarTag::kIntegers: return in.integers();
    case ScalarTag::kSetting:  return Setting{std::string(in.string())};
  }
  // clang-format on
  return {};
}

void write_value(ByteWriter& out, const Value& value) {
  out.natural(static_cast<uint64_t>(value.dtype));
  out.natural(static_cast<uint64_t>(value.origin));
  out.natural(static_cast<uint64_t>(value.relation));
  out.natural(value.base);
  out.integers(value.layout->shape);
  out.integers(value.layout->strides);
  out.natural(value.parents->size());
  for (const ValueId parent : *value.parents) out.natural(parent);
  if (!value.shard) {
    out.natural(static_cast<uint64_t>(ShardTag::kWhole));
    return;
  }
  out.natural(
      static_cast<uint64_t>(value.shard->partial ? ShardTag::kPartialSum : ShardTag::kPart));
  out.integers(value.shard->whole_shape);
  out.integers(value.shard->offset);
}

Layout read_layout(ByteReader& in) {
  Layout layout{in.integers(), in.integers()};
  if (!within_limits(layout.shape) || layout.strides.size() != layout.shape.size() ||
      !strides_in_range(layout)) {
    throw Error("a tensor's shape is past the limits");
  }
  return layout;
}

Value read_value(ByteReader& in, ValueId id, SharingReader<Layout>& layouts) {
  Value value;
  value.dtype = in.enumerator<DType>("dtype");
  value.origin = in.enumerator<Origin>("origin");
  value.relation = in.enumerator<Relation>("relation");
  value.base = in.below(id, "base value");
  if ((value.base == 0) != (value.relation == Relation::kNone)) throw Error("a view has no base");
  value.layout = layouts.read(in, read_layout);
  std::vector<ValueId> parents(in.length());
  for (ValueId& parent : parents) parent = in.below(id, "parent value");
  if (!parents.empty()) value.parents = std::move(parents);
  if (const auto tag = in.enumerator<ShardTag>("shard type"); tag != ShardTag::kWhole) {
    value.shard = Shard{in.integers(), in.integers(), tag == ShardTag::kPartialSum};
    if (!fits(*value.shard, value.shape())) throw Error("a shard lies outside its tensor");
  }
  return value;
}

void write_summary(ByteWriter& out, const Summary& summary, DType dtype) {
  for (const int64_t count : {summary.count, summary.nans, summary.positive_infs,
                              summary.negative_infs, summary.masks, summary.zeros}) {
    out.natural(static_cast<uint64_t>(count));
  }
  out.fixed(std::array{summary.min, summary.max, summary.mean, summary.norm});
  out.fixed(summary.digest);
  out.natural(summary.pattern);
  const SketchTag tag = sketch_tag(summary, dtype);
  out.natural(static_cast<uint64_t>(tag));
  const Sketch sketch = summary.sketch;
  if (tag == SketchTag::kDoubles) out.fixed(sketch);
  if (tag == SketchTag::kFloats) {
    FloatSketch floats;
    std::ranges::transform(sketch, floats.begin(),
                           [](double bucket) { return static_cast<float>(bucket); });
    out.fixed(floats);
  }
  if (summary.checksum) out.fixed(*summary.checksum);
}

Summary read_summary(ByteReader& in) {
  Summary summary;
  for (int64_t* count : {&summary.count, &summary.nans, &summary.positive_infs,
                         &summary.negative_infs, &summary.masks, &summary.zeros}) {
    *count = in.below<int64_t>(2 * kMaxElements + 1, "element count");
  }
  if (summary.ordinary() < 0) throw Error("a summary counts more elements than it has");
  for (double* field : {&summary.min, &summary.max, &summary.mean, &summary.norm}) {
    *field = in.fixed<double>();
  }
  summary.digest = in.fixed<uint64_t>();
  summary.pattern = in.natural();
  const auto tag = in.enumerator<SketchTag>("sketch type");
  if (tag == SketchTag::kDoubles) summary.sketch = in.fixed<Sketch>();
  if (tag == SketchTag::kFloats)
    summary.sketch = HeldSketch::borrowing(in.take(sizeof(FloatSketch)).data());
  if (!in.is_at_end()) summary.checksum = in.fixed<uint64_t>();
  return summary;
}

}  // namespace numprobe
