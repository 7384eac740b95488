#include "kernels/checksum.h"

#include <libdeflate.h>

#include <algorithm>
#include <cstring>

#include "kernels/row_major_reader.h"

namespace numprobe {

uint64_t checksum_of(const TensorView& tensor, Checksum kind) {
  constexpr int64_t kChunk = 1 << 15;  // Whole words, whatever the dtype.
  const int64_t count = element_count(tensor.layout.shape);
  RowMajorReader reader(tensor);
  uint64_t sum = 0;
  for (int64_t first = 0; first < count; first += kChunk) {
    const int64_t elements = std::min(kChunk, count - first);
    const std::byte* bytes = reader.read(first, elements);
    const size_t size = static_cast<size_t>(elements) * info(tensor.dtype).bytes;
    if (kind == Checksum::kCrc32) {
      sum = libdeflate_crc32(static_cast<uint32_t>(sum), bytes, size);
      continue;
    }
    for (size_t at = 0; at < size; at += sizeof sum) {
      uint64_t word = 0;
      std::memcpy(&word, bytes + at, std::min(sizeof word, size - at));
      sum ^= word;
    }
  }
  return sum;
}

uint64_t crc32_as_floats(const TensorView& tensor) {
  constexpr int64_t kChunk = 1 << 12;
  const TensorView real = as_real(tensor);
  const int64_t count = element_count(real.layout.shape);
  uint32_t sum = 0;
  for (int64_t first = 0; first < count; first += kChunk) {
    const std::vector<double> numbers = read_numbers(real, first, std::min(kChunk, count - first));
    const std::vector<float> floats(numbers.begin(), numbers.end());
    sum = libdeflate_crc32(sum, floats.data(), floats.size() * sizeof(float));
  }
  return sum;
}

}  // namespace numprobe
