#include "kernels/device_piece.h"

#include <algorithm>
#include <cmath>

#include "kernels/element.h"
#include "kernels/position_keys.h"
#include "kernels/row_major_reader.h"

namespace numprobe {
namespace {

std::vector<double> all_numbers(const TensorView& tensor) {
  return read_numbers(tensor, 0, element_count(tensor.layout.shape));
}

}  // namespace

BlockTables block_tables(std::span<const int64_t> runs, int64_t length) {
  BlockTables tables;
  for (const int64_t first : runs) {
    for (int64_t block = first; block < first + length; ++block) {
      const BlockKeys keys = block_keys(static_cast<uint64_t>(block));
      for (size_t byte = 0; byte < 8; ++byte) {
        tables.sign_bytes.push_back(static_cast<uint8_t>(keys.signs >> (56 - 8 * byte)));
        tables.factor_bytes.push_back(static_cast<uint8_t>(keys.factor >> (8 * byte)));
      }
      const size_t first_row = tables.sketch_rows.size() / kRunBlocks * kSketchBuckets;
      tables.sketch_rows.push_back(static_cast<int32_t>(first_row + keys.shuffle));
    }
  }
  return tables;
}

std::optional<Summary> summary_of_piece(DType dtype, int64_t count, const PieceSums& piece) {
  Summary summary;
  summary.count = count;
  summary.min = all_numbers(piece.min).at(0);
  summary.max = all_numbers(piece.max).at(0);
  summary.zeros = count;
  for (const double some : all_numbers(piece.nonzeros)) summary.zeros -= static_cast<int64_t>(some);
  for (const double sum : all_numbers(piece.sums)) summary.mean += sum / static_cast<double>(count);
  for (const double norm : all_numbers(piece.norms)) summary.norm += norm * norm;
  summary.norm = std::sqrt(summary.norm);
  // A device may flush subnormal numbers, which only the bytes then show.
  const std::vector<double> products = all_numbers(piece.products);
  const bool is_blank = std::ranges::count(products, 0.0) == std::ssize(products);
  if (!std::isfinite(summary.norm) || summary.min <= mask_limit(dtype) || summary.peak() > 0x1p40 ||
      (summary.peak() < 0x1p-40 && !is_blank))
    return std::nullopt;

  const std::vector<double> sums = all_numbers(piece.signed_sums);
  Sketch sketch{};
  for (size_t i = 0; i < sums.size(); ++i)
    sketch[(i ^ i / kBlockLanes) % kSketchBuckets] += sums[i];
  summary.sketch = sketch;
  const size_t bytes = info(dtype).bytes;
  for (size_t i = 0; i < products.size(); ++i) {
    const size_t byte = i % (kBlockLanes * bytes);
    const size_t shift = 8 * (i / (kBlockLanes * bytes) + byte % bytes);
    if (shift < 64)
      summary.digest += (static_cast<uint64_t>(products[i]) << shift) * kWordKeys.at(byte / bytes);
  }
  return summary;
}

}  // namespace numprobe
