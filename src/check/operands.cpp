#include "check/operands.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "check/encoding.h"
#include "check/synthesis.h"
#include "import/stored_tensor.h"
#include "kernels/position_keys.h"
#include "kernels/row_major_reader.h"

namespace numprobe {
namespace {

constexpr int64_t kStretch = 4096;

// From -1 to 1.
double signed_draw(uint64_t seed) {
  return static_cast<double>(static_cast<int64_t>(mix(seed))) * 0x1p-63;
}

void scatter(const TensorView& from, const CaseTensor& to, std::span<std::byte> memory) {
  const size_t bytes = info(to.dtype).bytes;
  const int64_t count = element_count(to.layout.shape);
  if (element_count(from.layout.shape) != count)
    throw Error("a tensor's file has another shape than its entry");
  // NumPy's files hold narrow types as float32.
  std::vector<std::byte> narrowed(from.dtype == to.dtype ? 0 : static_cast<size_t>(count) * bytes);
  for (size_t i = 0; const double number :
                     narrowed.empty() ? std::vector<double>{} : read_numbers(from, 0, count)) {
    const uint64_t bits = bits_nearest(number, to.dtype);
    std::memcpy(&narrowed[bytes * i++], &bits, std::min(bytes, sizeof bits));
  }
  RowMajorReader reader(
      narrowed.empty() ? from : TensorView{narrowed.data(), to.dtype, Layout::row_major({count})});
  Axes axes = traversal(to.layout);
  if (axes.empty()) axes.push_back({1, 1});
  const Axis inner = axes.back();
  if (extent(to.layout) != count) std::ranges::fill(memory, std::byte{});
  for (int64_t first = 0; first < count; first += inner.size) {
    const int64_t offset = element_offset(axes, first);
    const std::byte* row = reader.read(first, inner.size);
    const auto run = static_cast<size_t>(inner.stride == 1 ? inner.size : 1);
    for (size_t i = 0; i < static_cast<size_t>(inner.size); i += run) {
      std::memcpy(
          &memory[(static_cast<size_t>(offset) + i * static_cast<size_t>(inner.stride)) * bytes],
          row + i * bytes, run * bytes);
    }
  }
}

}  // namespace

size_t bytes_of(const CaseTensor& tensor) {
  return element_count(tensor.layout.shape) == 0
             ? 0
             : static_cast<size_t>(extent(tensor.layout)) * info(tensor.dtype).bytes;
}

void fill_operand(const ReplayCase& replayed, const CaseArgument& argument, uint64_t seed,
                  std::span<std::byte> memory, Workers& workers) {
  const CaseTensor& tensor = *argument.tensor;
  if (memory.empty()) return;
  if (!tensor.file.empty()) return scatter(read_tensor_file(tensor.file).view, tensor, memory);
  if (tensor.content.data != nullptr) return scatter(tensor.content, tensor, memory);
  // What was never read is memory that the call is about to fill.
  if (!tensor.summary) return void(std::ranges::fill(memory, std::byte{}));
  const std::string& name = argument.path.front();

  Recipe recipe{info(tensor.dtype).component, *tensor.summary, mix(seed)};
  recipe.is_sorted = name.find("offset") != std::string::npos || name.starts_with("cum_seq");
  // Repeated indices expose races in a scatter-add. A plain scatter has no fixed result for them.
  const CaseArgument* accumulate = replayed.argument("accumulate");

  recipe.repeats =
      !recipe.is_sorted && (replayed.op.has(kRepeatsIndices) ||
                            (accumulate != nullptr && accumulate->scalar == Scalar(true)));
  recipe.has_ignore_index = replayed.op.has(kLoss) && tensor.summary->min < 0;
  synthesize(recipe, memory, workers);
}

DType widest(DType dtype) {
  if (is_complex(dtype)) return DType::kComplex128;
  return is_inexact(dtype) ? DType::kFloat64 : dtype;
}

void widen(const TensorView& tensor, double noise, uint64_t seed, std::span<std::byte> memory,
           Workers& workers) {
  if (memory.empty()) return;
  const TensorView real = as_real(tensor);
  const int64_t count = element_count(real.layout.shape);
  if (!is_inexact(tensor.dtype)) {
    std::memcpy(memory.data(), RowMajorReader(tensor).read(0, count), memory.size());
    return;
  }
  const double mask = mask_limit(real.dtype);
  const TaskSplit split(count);
  workers.run(split.tasks(), [&](size_t task) {
    NumberReader reader(real);
    for (int64_t first = split.begin(task); first < split.end(task); first += kStretch) {
      const std::span numbers(reinterpret_cast<double*>(memory.data()) + first,
                              static_cast<size_t>(std::min(kStretch, split.end(task) - first)));
      reader.read(first, numbers);
      for (size_t i = 0; noise > 0 && i < numbers.size(); ++i) {
        if (numbers[i] > mask)
          numbers[i] *= 1 + noise * signed_draw(mix(seed) + static_cast<uint64_t>(first) + i);
      }
    }
  });
}

Scalar nudged(const CaseArgument& argument, DType dtype, uint64_t seed) {
  const std::optional<double> number = as_number(argument.scalar);
  const bool is_operand =
      std::holds_alternative<double>(argument.scalar) || argument.label() == "other";
  if (!number || !is_operand || !is_inexact(dtype) ||
      !(std::abs(*number) < info(dtype).largest / 4))
    return argument.scalar;
  const uint64_t bits = bits_nearest(*number, info(dtype).component);
  if (read_numbers({&bits, info(dtype).component, {}}, 0, 1)[0] == *number) return argument.scalar;
  return *number * (1 + (seed % 2 == 0 ? 1 : -1) * info(dtype).roundoff);
}

}  // namespace numprobe
