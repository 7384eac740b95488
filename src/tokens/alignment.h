// Which token of the golden run each token of the target is.
#pragma once

#include <optional>
#include <string>

#include "result/finding.h"
#include "tokens/walk.h"

namespace numprobe {

struct TokenPair {
  TokenId golden = kNoToken;
  TokenId target = kNoToken;
  int32_t previous = -1;  // The pair of the token before it in its sequence.
  TokenPlace place;
  bool is_decoded = false;  // In either run.
};

struct Alignment {
  std::vector<TokenPair> pairs;  // In the target's order.
  int64_t sequences = 0;         // Of the golden run.
  int64_t padding = 0;           // Tokens, of both runs.
  // The golden sequences that sampling has parted, each with the first position not compared.
  std::vector<TokenPlace> parted;
  int64_t corrections = 0;  // As in Sequences, of both runs.
  int64_t others = 0;       // Sequences that only one run has.
  std::string problem;      // Why the runs cannot pass, as a sentence; empty if they can.
  // No token has two partners, and no sequence a twin, so their gradients correspond too.
  bool is_one_to_one = true;
};

// `nearness` takes a golden token and then one of the target. `given` holds sequences that the
// user has stated.
Alignment align(const Tokens& golden, const Tokens& target, const Nearness& nearness,
                const std::optional<PrefixTree>& given);

// For runs that have the same tokens in the same places.
Alignment align_in_place(const Tokens& golden);

}  // namespace numprobe
