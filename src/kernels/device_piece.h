// The host's share of a summary that a device takes with a framework's operators.
//
// The keys depend only on an element's index, so they are tables. The digest is bilinear in the
// bytes of the elements and of the blocks' factors, so it comes from a product of two matrices of
// bytes, which float32 holds exactly.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tensor/layout.h"
#include "tensor/summary.h"

namespace numprobe {

// So many blocks' products of two bytes add up to less than 2^24.
inline constexpr size_t kGroupBlocks = 256;
// The sketch is summed in runs of so many blocks, as one long sum loses digits in float32.
inline constexpr size_t kRunBlocks = 4096;

// Each has a row for each of these blocks of the whole tensor.
struct BlockTables {
  std::vector<int32_t> sign_bytes;   // 8: bit 7 - k of byte j is set where lane 8 j + k subtracts.
  std::vector<float> factor_bytes;   // 8, the lowest first.
  std::vector<int32_t> sketch_rows;  // The row of PieceSums::signed_sums that the block adds to.
};

// For `runs` of `length` blocks that begin at these blocks.
BlockTables block_tables(std::span<const int64_t> runs, int64_t length);

// What the device sends back of a piece. Each is a flat tensor of any real dtype.
struct PieceSums {
  TensorView min;
  TensorView max;
  TensorView nonzeros;
  TensorView sums;         // Of some parts,
  TensorView norms;        // and of the same.
  TensorView signed_sums;  // Rows of 64 lanes.
  TensorView products;     // For each byte of the factors, its sums with each byte of a block.
};

// Nothing if the piece has special elements, or squares that float32 cannot hold.
std::optional<Summary> summary_of_piece(DType dtype, int64_t count, const PieceSums& piece);

}  // namespace numprobe
