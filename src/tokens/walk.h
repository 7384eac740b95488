// Finds a run's sequences from its ids, given the sequences that it should hold.
#pragma once

#include <functional>

#include "tokens/sequences.h"

namespace numprobe {

// How far the rows of one of the run's tokens are from those of the token that made a node.
using Nearness = std::function<float(TokenId own, TokenId in_tree)>;

// Takes each token to the node that its id and its context fit. What the run's masks and positions
// say counts as evidence, and gives way to ids and rows that say otherwise. A token that fits
// nowhere gets no node. If the user has stated the sequences, an id needs no other evidence.
Sequences walk(const PrefixTree& tree, const Tokens& tokens, const std::vector<Lane>& lanes,
               const Nearness& nearness, bool is_stated);

}  // namespace numprobe
