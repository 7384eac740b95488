#include "check/accuracy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <vector>

#include "kernels/row_major_reader.h"

namespace numprobe {
namespace {

void add_to(Accuracy& sum, const Accuracy& part) {
  for (const auto member : {&Accuracy::count, &Accuracy::reference_squares,
                            &Accuracy::error_squares, &Accuracy::unit_squares, &Accuracy::unequal,
                            &Accuracy::toward_zero, &Accuracy::truncated, &Accuracy::lost}) {
    sum.*member += part.*member;
  }
  for (const auto member : {&Accuracy::reference_peak, &Accuracy::largest_error,
                            &Accuracy::largest_excess, &Accuracy::largest_units}) {
    sum.*member = std::max(sum.*member, part.*member);
  }
}

Accuracy accuracy_of(std::span<const double> results, std::span<const double> references,
                     DType dtype) {
  const DTypeInfo type = info(dtype);
  const double largest = is_inexact(dtype) ? type.largest / (1 + 8 * type.roundoff) : HUGE_VAL;
  const double mask = mask_limit(dtype);
  Accuracy sum;
  for (size_t i = 0; i < results.size(); ++i) {
    const double reference = references[i];
    const double size = std::abs(reference);
    if (!(size < largest && reference > mask)) [[unlikely]] {
      sum.lost += reference <= mask && !(results[i] <= mask / 2) ? 1 : 0;
      continue;
    }
    const double error = std::abs(results[i] - reference);
    if (!(error < HUGE_VAL)) [[unlikely]] {
      ++sum.lost;
      continue;
    }
    const double unit = unit_at(size, type);
    const double is_smaller = static_cast<double>(std::abs(results[i]) < size);
    ++sum.count;
    sum.reference_squares += size * size;
    sum.reference_peak = std::max(sum.reference_peak, size);
    sum.error_squares += error * error;
    sum.largest_error = std::max(sum.largest_error, error);
    sum.largest_excess = std::max(sum.largest_excess, error - 4 * unit);
    sum.unit_squares += unit * unit;
    if (error > sum.largest_units * unit) sum.largest_units = error / unit;
    sum.unequal += static_cast<double>(error > 0);
    sum.toward_zero += is_smaller;
    sum.truncated += is_smaller * static_cast<double>(error > 0.51 * unit);
  }
  return sum;
}

}  // namespace

double unit_at(double number, const DTypeInfo& type) {
  constexpr uint64_t kExponent = uint64_t{0x7ff} << 52;
  const auto power = std::bit_cast<double>(std::bit_cast<uint64_t>(number) & kExponent);
  // Accelerators flush subnormal float32 and bfloat16 to zero.
  const double least = type.smallest < 1e-30 ? type.smallest : 2 * type.roundoff * type.smallest;
  return std::max(2 * type.roundoff * power, least);
}

Accuracy measure_accuracy(const TensorView& result, const TensorView& reference, DType dtype,
                          Workers& workers) {
  constexpr int64_t kRun = 1024;
  const TensorView real = as_real(result);
  const TaskSplit split(element_count(real.layout.shape));
  std::vector<Accuracy> parts(split.tasks());
  workers.run(parts.size(), [&](size_t task) {
    NumberReader results(real);
    NumberReader references(as_real(reference));
    std::array<double, kRun> own{};
    std::array<double, kRun> exact{};
    for (int64_t first = split.begin(task); first < split.end(task); first += kRun) {
      const auto count = static_cast<size_t>(std::min(kRun, split.end(task) - first));
      results.read(first, {own.data(), count});
      references.read(first, {exact.data(), count});
      add_to(parts[task],
             accuracy_of({own.data(), count}, {exact.data(), count}, info(dtype).component));
    }
  });
  Accuracy sum;
  for (const Accuracy& part : parts) add_to(sum, part);
  return sum;
}

}  // namespace numprobe
