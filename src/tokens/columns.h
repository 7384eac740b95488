// The errors of all aligned tokens at one boundary.
#pragma once

#include <list>
#include <optional>
#include <span>

#include "match/module_names.h"
#include "tokens/alignment.h"
#include "tokens/row_layout.h"

namespace numprobe {

// By pair of tokens. Negative where there is none.
using Errors = std::vector<float>;

struct Column {
  Errors errors;  // Relative.
  std::vector<float> golden_norms;
  std::vector<float> target_norms;
  // For choices: 2 if the sets differ, 1 if only their order does.
  static constexpr float kOtherSet = 2;
};

// Which boundaries correspond, and where a token's rows are in them.
class Boundaries {
 public:
  Boundaries(const Tokens& golden_tokens, const Tokens& target_tokens, const ModuleNames& names);

  // Null if the golden run has none.
  [[nodiscard]] const Boundary* partner_of(size_t site, const Boundary& boundary) const;
  // The mean error over some boundaries at all depths; 1 if none has both tokens.
  [[nodiscard]] float nearness(TokenId golden_token, TokenId target_token) const;

  const Tokens& golden;
  const Tokens& target;

 private:
  std::vector<size_t> golden_sites_;  // By the target's; 0 if there is none.
  std::set<size_t> unfinished_sites_;
  std::vector<std::pair<const Boundary*, const Boundary*>> samples_;
};

class Columns {
 public:
  Columns(const Boundaries& own_boundaries, const Alignment& alignment,
          std::function<void()> release_pages);

  // The target's rows are divided by `factor`. Nothing if no token has a row in both runs.
  std::optional<Column> measure(size_t site, const Boundary& boundary, float factor = 1);
  // For a module that takes only some tokens: those that it takes in the target alone.
  [[nodiscard]] std::vector<size_t> taken_in_target_only(size_t site,
                                                         const Boundary& boundary) const;

  const Boundaries& boundaries;
  const std::vector<TokenPair>& pairs;
  const std::vector<Site>& sites;  // The target's.
  int64_t measured = 0;            // Boundaries.

 private:
  using Recent = std::pair<uint64_t, std::optional<Column>>;

  std::optional<Column> read(const Boundary* partner, const Boundary& boundary, float factor);

  std::list<Recent> recent_;
  std::function<void()> release_pages_;
  std::vector<size_t> first_pairs_;    // By the target's pass in Tokens, and one past the last.
  std::vector<size_t> golden_passes_;  // By pair: the golden pass in Tokens.
  size_t bytes_read_ = 0;
};

// Null if the pass has none.
const Tensor* tensor_of(const Boundary& boundary, uint32_t pass);

// Of those numbers in [0, below), from an even sample; 0 if there are none.
float median_of(std::span<const float> numbers, float below = HUGE_VALF);

// Each becomes at least the other.
void raise_to(Errors& errors, const Errors& others);

}  // namespace numprobe
