#pragma once

#include <vector>

#include "kernels/row_major_reader.h"
#include "tensor/row_sketches.h"

namespace numprobe {

// 1 or -1 for each index below `count`: the factor of a row's element in its bucket.
std::vector<float> row_signs(int64_t count);

// Sketches the rows of a real tensor. Several may fill other rows of one result at a time.
class RowSketcher {
 public:
  // `signs` are those of a row.
  RowSketcher(const TensorView& tensor, const std::vector<float>& signs, RowSketches& result)
      : reader_(tensor), dtype_(tensor.dtype), signs_(signs), result_(result) {}

  // Rows [first, end).
  void sketch(int64_t first, int64_t end);

 private:
  void sketch_unusual(const std::byte* elements, float* numbers) const;

  RowMajorReader reader_;
  DType dtype_;
  const std::vector<float>& signs_;
  RowSketches& result_;
};

}  // namespace numprobe
