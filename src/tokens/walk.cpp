#include "tokens/walk.h"

#include <algorithm>
#include <map>

#include "graph/tolerances.h"

namespace numprobe {
namespace {

constexpr int32_t kNoNode = PrefixTree::kNone;

struct Candidate {
  enum class Evidence : uint8_t { kNone, kGuess, kStated };

  int32_t node;
  TokenId parent;
  Evidence evidence;
  bool fits_ids = false;  // So many ids from here on fit that it is no chance.
  bool reaches_unmasked = false;
  float distance = 0;

  [[nodiscard]] bool fits_rows() const { return distance < kTolerances.tokens.same_context; }
};

int64_t padding_id(const Tokens& tokens) {
  std::map<int64_t, int64_t> counts{{-1, 0}};
  for (const Token& token : tokens.all) {
    if (token.is_masked) ++counts[token.id];
  }
  return std::ranges::max_element(counts, {}, [](auto& item) { return item.second; })->first;
}

class Walker {
 public:
  Walker(const PrefixTree& tree, const Tokens& tokens, Sequences stated, const Nearness& nearness,
         bool is_stated)
      : tree_(tree),
        tokens_(tokens),
        nearness_(nearness),
        is_stated_(is_stated),
        padding_id_(padding_id(tokens)),
        found_(std::move(stated)) {}

  void add(const Lane& lane) {
    // Ranks that share their tokens each go through the tree.
    const int rank = tokens_.run.passes[token(lane.first).pass].rank;
    if (std::exchange(rank_, rank) != rank) {
      visits_.assign(tree_.nodes.size(), {});
      next_by_id_.clear();
    }
    for (int32_t offset = 0; offset < lane.length; ++offset) {
      if (const std::optional<Candidate> chosen = choose(lane, offset)) take(lane[offset], *chosen);
    }
  }

  Sequences finish() && {
    drop_doubtful_guesses();
    return std::move(found_);
  }

 private:
  using enum Candidate::Evidence;
  struct Visits {
    int32_t count = 0;
    TokenId last = kNoToken;
  };

  [[nodiscard]] const Token& token(TokenId id) const {
    return tokens_.all[static_cast<size_t>(id)];
  }
  [[nodiscard]] const PrefixTree::Node& node(int32_t id) const {
    return tree_.nodes[static_cast<size_t>(id)];
  }
  Sequences::Link& link(TokenId id) { return found_.links[static_cast<size_t>(id)]; }

  int32_t node_after(TokenId parent, int64_t id) {
    const int32_t from = parent == kNoToken ? PrefixTree::kRoot : link(parent).node;
    return from == kNoNode ? kNoNode : tree_.child(from, id);
  }

  std::vector<Candidate> candidates_for(const Lane& lane, int32_t offset) {
    const Token& own = token(lane[offset]);
    const Sequences::Link stated = link(lane[offset]);
    std::vector<Candidate> candidates;
    const auto add = [&](int32_t next, TokenId parent, Candidate::Evidence evidence) {
      if (next != kNoNode && std::ranges::count(candidates, next, &Candidate::node) == 0)
        candidates.push_back({next, parent, evidence});
    };
    add(node_after(stated.parent, own.id), stated.parent, stated.is_guess ? kGuess : kStated);
    if (const TokenId previous = offset > 0 ? lane[offset - 1] : kNoToken; previous != kNoToken)
      add(node_after(previous, own.id), previous, token(previous).is_masked ? kStated : kNone);
    add(node_after(kNoToken, own.id), kNoToken, kNone);
    const bool has_parted = stated.parent != kNoToken && link(stated.parent).node == kNoNode;
    // A sequence that has parted may go on with the very token that it left out.
    if (has_parted && !stated.is_guess && token(stated.parent).pass != own.pass) return candidates;
    for (const int32_t next : next_by_id_[own.id]) {
      if (has_parted && own.stated_position >= 0 && own.stated_position != node(next).position)
        continue;
      const bool is_placed =
          stated.is_guess && !has_parted && own.stated_position == node(next).position;
      add(next, visits_[static_cast<size_t>(node(next).parent)].last, is_placed ? kGuess : kNone);
    }
    return candidates;
  }

  void look_ahead(const Lane& lane, int32_t offset, Candidate& candidate) const {
    int32_t length = 0;
    for (int32_t at = candidate.node; at != kNoNode && !candidate.fits_ids;) {
      candidate.reaches_unmasked =
          candidate.reaches_unmasked || !token(lane[offset + length]).is_masked;
      ++length;
      candidate.fits_ids = length >= kTolerances.tokens.telling_ids ||
                           (length > 1 && (node(at).may_end || length == lane.length ||
                                           (length > 2 && offset + length == lane.length)));
      at = offset + length < lane.length ? tree_.child(at, token(lane[offset + length]).id)
                                         : kNoNode;
    }
  }

  std::optional<Candidate> choose(const Lane& lane, int32_t offset) {
    const TokenId id = lane[offset];
    const Sequences::Link stated = link(id);
    if (offset > 0 && stated.parent == lane[offset - 1] && !stated.is_guess && !stated.is_padding) {
      if (const int32_t next = node_after(stated.parent, token(id).id); next != kNoNode)
        return Candidate{next, stated.parent, kStated};
    }
    std::vector<Candidate> candidates = candidates_for(lane, offset);
    const bool is_padding = token(id).is_masked && token(id).id == padding_id_;
    for (Candidate& candidate : candidates) {
      look_ahead(lane, offset, candidate);
      if ((candidates.size() > 1 || candidate.evidence == kNone) && !is_padding)
        candidate.distance = nearness_(id, node(candidate.node).token);
    }
    std::erase_if(candidates, [&](const Candidate& one) {
      if (is_padding) return !one.reaches_unmasked || !one.fits_ids;
      return !is_stated_ && one.evidence == kNone && !one.fits_ids && !one.fits_rows();
    });
    if (candidates.empty()) return std::nullopt;
    if (std::ranges::any_of(candidates, &Candidate::fits_ids))
      std::erase_if(candidates, [](const Candidate& one) { return !one.fits_ids; });
    const float nearest = std::ranges::min(candidates, {}, &Candidate::distance).distance;
    std::erase_if(candidates, [&](const Candidate& one) {
      return one.distance * kTolerances.matching.clearly_nearer > nearest;
    });
    const Candidate best = std::ranges::max(candidates, {}, &Candidate::evidence);
    if (candidates.size() == 1 || best.evidence == kStated || best.fits_rows()) return best;
    found_.is_ambiguous = true;
    return std::nullopt;
  }

  void take(TokenId id, const Candidate& chosen) {
    found_.corrections += chosen.parent != link(id).parent ? 1 : 0;
    link(id) = {chosen.parent, chosen.node, false, chosen.evidence == kGuess && !chosen.fits_ids};
    Visits& visits = visits_[static_cast<size_t>(chosen.node)];
    visits.last = id;
    if (++visits.count == node(chosen.node).sequences)
      std::erase(next_by_id_[token(id).id], chosen.node);
    for (int32_t next = node(chosen.node).first_child; next != kNoNode && visits.count == 1;
         next = node(next).sibling)
      next_by_id_[node(next).id].push_back(next);
  }

  // A sequence that sampling has parted may hit on the next token of another, which then has two.
  void drop_doubtful_guesses() {
    std::unordered_map<int32_t, std::vector<TokenId>> guesses;
    for (TokenId id = 0; id < std::ssize(found_.links); ++id) {
      if (link(id).is_guess && link(id).node != kNoNode) guesses[link(id).node].push_back(id);
    }
    for (const auto& [at, claims] : guesses) {
      const auto fits = [&, at = at](TokenId id) {
        return nearness_(id, node(at).token) < kTolerances.tokens.same_context;
      };
      if (std::ssize(claims) <= node(at).sequences || std::ranges::none_of(claims, fits)) continue;
      for (const TokenId id : claims) link(id).is_padding = !fits(id);
    }
    for (Sequences::Link& own : found_.links) {
      if (own.parent != kNoToken && link(own.parent).is_padding) own.is_padding = true;
    }
  }

  const PrefixTree& tree_;
  const Tokens& tokens_;
  const Nearness& nearness_;
  const bool is_stated_;
  const int64_t padding_id_;
  Sequences found_;  // A token keeps its stated link unless a node is found for it.
  int rank_ = -1;
  std::vector<Visits> visits_;  // By node.
  // The nodes that follow a visited one and are still due.
  std::unordered_map<int64_t, std::vector<int32_t>> next_by_id_;
};

}  // namespace

Sequences walk(const PrefixTree& tree, const Tokens& tokens, const std::vector<Lane>& lanes,
               const Nearness& nearness, bool is_stated) {
  Walker walker(tree, tokens, stated_sequences(tokens, lanes), nearness, is_stated);
  for (const Lane& lane : lanes) walker.add(lane);
  return std::move(walker).finish();
}

}  // namespace numprobe
