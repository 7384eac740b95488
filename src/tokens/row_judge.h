// Holds each token's error at each boundary of a module to the errors that led there.
#pragma once

#include "tokens/columns.h"
#include "tokens/token_fault.h"

namespace numprobe {

inline constexpr size_t kMostMapColumns = 256;

struct RowJudgement {
  std::optional<TokenFault> fault;
  std::optional<Column> outputs;  // Of the model.
  const Boundary* output_boundary = nullptr;
  std::vector<bool> follows_flip;  // By pair: whether a choice flipped for it or in its sequence.
  int64_t flips = 0;               // Tokens.
  // A module's results have other norms, and in 16 bits the work after it hides whether that
  // matters.
  std::optional<size_t> doubtful_site;
  // By site: the largest error of its last boundary in each column. Empty if it has none.
  std::vector<std::vector<float>> map;
  double nearest_to_limit = 0;  // Of the errors that passed, as a share.
};

// `rounding` is the relative error that any work may add. `map_columns` has each pair's column
// in the map.
RowJudgement judge_rows(Columns& columns, double rounding,
                        const std::vector<uint16_t>& map_columns);

// How far the target's stated position of a token is from the golden run's.
int64_t shift_of(const Boundaries& boundaries, const TokenPair& pair);

// `level` is the typical error of the model's outputs.
std::optional<TokenFault> judge_gradients(Columns& columns, double rounding, double level);

}  // namespace numprobe
