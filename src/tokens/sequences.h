// Tokens put together into sequences. A token is what its id and all ids before it say.
#pragma once

#include <filesystem>
#include <unordered_map>
#include <vector>

#include "tokens/passes.h"

namespace numprobe {

using TokenId = int32_t;  // An index in Tokens::all. Those before a token have lower ones.
inline constexpr TokenId kNoToken = -1;

struct Token {
  int64_t id = 0;
  int64_t stated_position = -1;
  uint32_t pass = 0;
  int32_t i = 0;  // Its indices in the pass's ids.
  int32_t j = 0;
  bool is_masked = false;
};

// The tokens that one model was given while its weights were the same.
struct Tokens {
  Tokens(const Passes& own_run, std::vector<uint32_t> own_passes);

  const Passes& run;
  std::vector<uint32_t> passes;
  std::vector<TokenId> firsts;  // Of each of those, and one past the last.
  std::vector<Token> all;
};

// One row of a batch, or a whole flat batch.
struct Lane {
  TokenId first = 0;
  int32_t stride = 1;
  int32_t length = 0;
  int32_t number = 0;  // Among the `count` of its pass.
  int32_t count = 1;

  [[nodiscard]] TokenId operator[](int32_t offset) const { return first + offset * stride; }
};

// With `is_transposed`, the ids are [sequence, batch].
std::vector<Lane> lanes_of(const Tokens& tokens, bool is_transposed);

// The sequences that both runs hold, with common prefixes merged.
class PrefixTree {
 public:
  static constexpr int32_t kRoot = 0;
  static constexpr int32_t kNone = -1;

  struct Node {
    int64_t id = 0;
    int32_t parent = kNone;
    int32_t position = -1;
    int32_t first_child = kNone;
    int32_t sibling = kNone;
    int32_t sequences = 0;     // How many tokens were added here.
    TokenId token = kNoToken;  // The first of them.
    bool may_end = false;      // Only padding or a last token follows.
  };

  [[nodiscard]] int32_t child(int32_t node, int64_t id) const;
  int32_t add(int32_t parent, int64_t id, TokenId token);
  // Once all have been added.
  void mark_ends();

  std::vector<Node> nodes{1};

 private:
  struct Hash {
    size_t operator()(std::pair<int32_t, int64_t> key) const;
  };
  std::unordered_map<std::pair<int32_t, int64_t>, int32_t, Hash> children_;
};

// Which token follows which.
struct Sequences {
  struct Link {
    TokenId parent = kNoToken;
    int32_t node = PrefixTree::kNone;
    bool is_padding = false;
    bool is_guess = false;  // Another token could be its parent as well.
  };

  std::vector<Link> links;
  bool is_ambiguous = false;
  int64_t corrections = 0;  // Tokens whose parent is not the stated one.

  [[nodiscard]] std::vector<bool> find_last() const;
  // Whether each token came alone, after its sequence's earlier ones had been through the model.
  [[nodiscard]] std::vector<bool> find_decoded(const Tokens& tokens) const;
  // Gives a node to each token that has none.
  void add_to(PrefixTree& tree, const Tokens& tokens);
};

// As the run's masks, positions and offsets say.
Sequences stated_sequences(const Tokens& tokens, const std::vector<Lane>& lanes);

// From a JSON list of lists of ids. Throws Error.
PrefixTree read_sequences(const std::filesystem::path& file);

}  // namespace numprobe
