#include "kernels/row_major_reader.h"

#include <algorithm>
#include <cstring>

#include "kernels/element.h"

namespace numprobe {
namespace {

template <int64_t kBytes>
void copy_strided(const std::byte* from, int64_t stride, int64_t count, std::byte* to) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(to + i * kBytes, from + i * stride * kBytes, kBytes);
  }
}

void copy_row(const std::byte* from, int64_t stride, int64_t count, int64_t bytes, std::byte* to) {
  if (stride == 1) {
    std::memcpy(to, from, static_cast<size_t>(count * bytes));
    return;
  }
  // clang-format off
  switch (bytes) {
    case 1:  copy_strided<1>(from, stride, count, to); break;
    case 2:  copy_strided<2>(from, stride, count, to); break;
    case 4:  copy_strided<4>(from, stride, count, to); break;
    case 8:  copy_strided<8>(from, stride, count, to); break;
    default: copy_strided<16>(from, stride, count, to);
  }
  // clang-format on
}

}  // namespace

RowMajorReader::RowMajorReader(const TensorView& tensor)
    : data_(static_cast<const std::byte*>(tensor.data)),
      element_bytes_(static_cast<int64_t>(info(tensor.dtype).bytes)),
      axes_(traversal(tensor.layout)) {
  if (axes_.empty()) axes_.push_back({1, 1});
}

const std::byte* RowMajorReader::address_of(int64_t index) const {
  return data_ + element_offset(axes_, index) * element_bytes_;
}

const std::byte* RowMajorReader::read(int64_t first, int64_t count) {
  const Axis row = axes_.back();
  // In a checkpoint's file the elements may lie at any address.
  const bool is_aligned =
      (reinterpret_cast<uintptr_t>(data_) & static_cast<uintptr_t>(element_bytes_ - 1)) == 0;
  if (is_aligned && row.stride == 1 && first % row.size + count <= row.size)
    return address_of(first);
  scratch_.resize(std::max(scratch_.size(), static_cast<size_t>(count * element_bytes_)));
  for (int64_t done = 0; done < count;) {
    const int64_t length = std::min(count - done, row.size - (first + done) % row.size);
    copy_row(address_of(first + done), row.stride, length, element_bytes_,
             scratch_.data() + done * element_bytes_);
    done += length;
  }
  return scratch_.data();
}

void NumberReader::read(int64_t first, std::span<double> numbers) {
  if (numbers.empty()) return;
  const std::byte* elements = reader_.read(first, std::ssize(numbers));
  visit_element(dtype_, [=]<typename Element>(Element) {
    const std::byte* __restrict from = elements;
    double* __restrict to = numbers.data();
    for (size_t i = 0, count = numbers.size(); i < count; ++i)
      to[i] = Element::value(load_bits<Element>(from, i));
  });
}

std::vector<double> read_numbers(const TensorView& tensor, int64_t first, int64_t count) {
  std::vector<double> numbers(static_cast<size_t>(count));
  NumberReader(tensor).read(first, numbers);
  return numbers;
}

}  // namespace numprobe
