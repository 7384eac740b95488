#include "tokens/alignment.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace numprobe {
namespace {

// The sequences of one run, once each of its tokens has a node.
struct Chains {
  Chains(const Tokens& own_tokens, Sequences own) : tokens(own_tokens), sequences(std::move(own)) {
    const std::vector<bool> is_last = sequences.find_last();
    std::vector<TokenId> firsts(is_last.size());
    for (TokenId id = 0; id < std::ssize(is_last); ++id) {
      const TokenId parent = link(id).parent;
      firsts[static_cast<size_t>(id)] =
          parent == kNoToken ? id : firsts[static_cast<size_t>(parent)];
      if (is_last[static_cast<size_t>(id)]) lasts.push_back(id);
    }
    std::ranges::stable_sort(lasts, {},
                             [&](TokenId id) { return firsts[static_cast<size_t>(id)]; });
  }

  [[nodiscard]] const Sequences::Link& link(TokenId id) const {
    return sequences.links[static_cast<size_t>(id)];
  }
  [[nodiscard]] int64_t id_of(TokenId id) const { return tokens.all[static_cast<size_t>(id)].id; }

  const Tokens& tokens;
  Sequences sequences;
  std::vector<bool> is_decoded = sequences.find_decoded(tokens);
  std::vector<TokenId> lasts;  // Of each sequence, in the order of their first tokens.
};

class Aligner {
 public:
  Aligner(PrefixTree tree, const Tokens& golden, Sequences golden_sequences, const Tokens& target,
          Sequences target_sequences)
      : tree_(std::move(tree)),
        sides_{{{golden, std::move(golden_sequences)}, {target, std::move(target_sequences)}}} {
    for (Chains& side : sides_) side.sequences.add_to(tree_, side.tokens);
    facts_.resize(tree_.nodes.size());
    for (size_t side = 0; side < 2; ++side) {
      for (TokenId id = 0; id < std::ssize(sides_[side].tokens.all); ++id) {
        const Sequences::Link& link = sides_[side].link(id);
        result_.padding += link.is_padding ? 1 : 0;
        if (link.is_padding) continue;
        Facts& own = facts_of(link.node);
        Facts& before = facts_of(tree_.nodes[static_cast<size_t>(link.node)].parent);
        own.is_in[side] = before.goes_on[side] = true;
        if (sides_[side].is_decoded[static_cast<size_t>(id)]) own.samples = before.samples = true;
      }
    }
  }

  Alignment align() && {
    partners_.assign(sides_[1].tokens.all.size(), kNoToken);
    places_.assign(sides_[0].tokens.all.size(), {-1, 0});
    for (const TokenId last : sides_[0].lasts) add_golden(last);
    for (const TokenId last : sides_[1].lasts) add_target(last);
    collect_pairs();
    result_.corrections = sides_[0].sequences.corrections + sides_[1].sequences.corrections;
    if (sides_[0].sequences.is_ambiguous || sides_[1].sequences.is_ambiguous) {
      result_.problem =
          "The alignment is ambiguous: a token could continue several sequences, and neither "
          "positions nor rows tell which.";
    } else if (result_.others > 1) {
      result_.problem +=
          fmt::format(" {} of the two runs have no partner.", counted(result_.others, "sequence"));
    }
    return std::move(result_);
  }

 private:
  struct Facts {
    std::array<bool, 2> is_in{};
    std::array<bool, 2> goes_on{};
    bool samples = false;  // It or the token after it was decoded.
  };

  // How a sequence of one run stands to those of the other.
  struct Ending {
    enum class Kind : uint8_t { kWhole, kPadding, kParted, kOther };

    Kind kind = Kind::kWhole;
    TokenId common = kNoToken;  // Its last token that the other run has too.
    TokenId first_own = kNoToken;
  };
  using enum Ending::Kind;

  Facts& facts_of(int32_t node) { return facts_[static_cast<size_t>(node)]; }
  [[nodiscard]] int32_t position_of(size_t side, TokenId id) const {
    return tree_.nodes[static_cast<size_t>(sides_[side].link(id).node)].position;
  }

  Ending ending_of(size_t side, TokenId last) {
    const Chains& own = sides_[side];
    Ending ending{.common = last};
    bool is_one_id = true;
    for (; ending.common != kNoToken && !facts_of(own.link(ending.common).node).is_in[1 - side];
         ending.common = own.link(ending.common).parent) {
      is_one_id = is_one_id && own.id_of(ending.common) == own.id_of(last);
      ending.first_own = ending.common;
    }
    // The id of padding may also be the first of a sequence.
    const bool is_first_alone = ending.common != kNoToken &&
                                position_of(side, ending.common) == 0 &&
                                own.id_of(ending.common) == own.id_of(last) &&
                                facts_of(own.link(ending.common).node).goes_on[1 - side];
    if (is_one_id && (ending.common == kNoToken || is_first_alone)) {
      std::optional<int64_t>& padding = padding_ids_[side];
      if (!padding) padding = own.id_of(last);
      if (padding == own.id_of(last)) return {kPadding};
    }
    if (ending.first_own == kNoToken) return ending;
    if (ending.common == kNoToken) return {kOther, kNoToken, ending.first_own};
    const Facts& facts = facts_of(own.link(ending.common).node);
    // A last token is not given to a model that samples it, and padding may have no mask.
    if (is_one_id && (!facts.goes_on[1 - side] || (ending.first_own != last && !facts.samples)))
      return ending;
    ending.kind = facts.samples ? kParted : kOther;
    return ending;
  }

  void note_other(size_t side, int64_t sequence, const Ending& ending) {
    if (result_.others++ > 0) return;
    const Chains& own = sides_[side];
    const std::array<std::string_view, 2> names{"the golden run", "the target"};
    result_.problem = fmt::format(
        "The runs were given other tokens: sequence {} of {} has id {} at position {}, and no "
        "sequence of {} that begins alike does.",
        sequence, names[side], own.id_of(ending.first_own), position_of(side, ending.first_own),
        names[1 - side]);
  }

  void add_golden(TokenId last) {
    const Ending ending = ending_of(0, last);
    if (ending.kind == kPadding) return;
    const int64_t sequence = result_.sequences++;
    if (ending.kind == kOther) return note_other(0, sequence, ending);
    if (ending.kind == kParted)
      result_.parted.push_back({sequence, position_of(0, ending.first_own)});
    for (TokenId id = ending.common;
         id != kNoToken && places_[static_cast<size_t>(id)].sequence < 0;
         id = sides_[0].link(id).parent) {
      places_[static_cast<size_t>(id)] = {sequence, position_of(0, id)};
      (id == ending.common ? endings_ : passings_)[sides_[0].link(id).node].tokens.push_back(id);
    }
  }

  // In an encoder a token's rows depend on all of its sequence, so one that ends alike comes first.
  void add_target(TokenId last) {
    const Ending ending = ending_of(1, last);
    if (ending.kind == kPadding) return;
    const int64_t sequence = target_sequences_++;
    if (ending.kind == kOther) return note_other(1, sequence, ending);
    const int32_t node = sides_[1].link(ending.common).node;
    Choices& choices = endings_.contains(node) ? endings_[node] : passings_[node];
    if (choices.tokens.empty()) return;
    if (ending.kind == kParted && !facts_of(node).goes_on[0])
      result_.parted.push_back({places_[static_cast<size_t>(choices.tokens[0])].sequence,
                                position_of(1, ending.first_own)});
    result_.is_one_to_one =
        result_.is_one_to_one && choices.tokens.size() == 1 && ending.kind == kWhole;
    TokenId golden = choices.tokens[choices.uses++ % choices.tokens.size()];
    TokenId id = ending.common;
    for (; id != kNoToken && partners_[static_cast<size_t>(id)] == kNoToken;
         id = sides_[1].link(id).parent) {
      partners_[static_cast<size_t>(id)] = golden;
      golden = sides_[0].link(golden).parent;
    }
    result_.is_one_to_one = result_.is_one_to_one && id == kNoToken;
  }

  void collect_pairs() {
    std::vector<int32_t> numbers(partners_.size(), -1);
    for (size_t id = 0; id < partners_.size(); ++id) {
      const TokenId golden = partners_[id];
      if (golden == kNoToken) continue;
      const TokenId parent = sides_[1].sequences.links[id].parent;
      numbers[id] = static_cast<int32_t>(result_.pairs.size());
      result_.pairs.push_back(
          {golden, static_cast<TokenId>(id),
           parent == kNoToken ? -1 : numbers[static_cast<size_t>(parent)],
           places_[static_cast<size_t>(golden)],
           sides_[0].is_decoded[static_cast<size_t>(golden)] || sides_[1].is_decoded[id]});
    }
  }

  struct Choices {
    std::vector<TokenId> tokens;
    size_t uses = 0;
  };

  PrefixTree tree_;
  std::array<Chains, 2> sides_;  // The golden run's, then the target's.
  std::vector<Facts> facts_;     // By node.
  // The golden tokens at a node that are the last to be compared in their sequence, and the others.
  std::unordered_map<int32_t, Choices> endings_;
  std::unordered_map<int32_t, Choices> passings_;
  std::vector<TokenPlace> places_;                     // By golden token.
  std::vector<TokenId> partners_;                      // By target token.
  std::array<std::optional<int64_t>, 2> padding_ids_;  // Where no mask marks it.
  int64_t target_sequences_ = 0;
  Alignment result_;
};

bool is_one_row(const Tokens& tokens) {
  return std::ranges::all_of(tokens.all, [](const Token& token) { return token.i == 0; });
}

struct Attempt {
  bool trusts_golden;
  bool transposes_golden;
  bool transposes_target;
};

// One run says what the sequences are, or the user does, and the other is searched for them.
Alignment attempt(const Tokens& golden, const Tokens& target, const Nearness& nearness,
                  const std::optional<PrefixTree>& given, Attempt how) {
  const Tokens& trusted = how.trusts_golden ? golden : target;
  const Tokens& searched = how.trusts_golden ? target : golden;
  const std::vector<Lane> lanes =
      lanes_of(trusted, how.trusts_golden ? how.transposes_golden : how.transposes_target);
  Sequences first = given ? walk(
                                *given, trusted, lanes, [](TokenId, TokenId) { return 1.0F; }, true)
                          : stated_sequences(trusted, lanes);
  for (Sequences::Link& link : first.links) link.node = PrefixTree::kNone;
  PrefixTree tree;
  first.add_to(tree, trusted);
  tree.mark_ends();
  Sequences second = walk(
      tree, searched,
      lanes_of(searched, how.trusts_golden ? how.transposes_target : how.transposes_golden),
      [&](TokenId own, TokenId other) {
        return how.trusts_golden ? nearness(other, own) : nearness(own, other);
      },
      given.has_value());
  if (!how.trusts_golden) std::swap(first, second);
  return Aligner(std::move(tree), golden, std::move(first), target, std::move(second)).align();
}

}  // namespace

Alignment align(const Tokens& golden, const Tokens& target, const Nearness& nearness,
                const std::optional<PrefixTree>& given) {
  const auto try_out = [&](Attempt how) {
    Alignment found = attempt(golden, target, nearness, given, how);
    if (found.pairs.empty() && found.problem.empty())
      found.problem = "The runs were given other tokens: they have none in common.";
    return found;
  };
  const auto merit = [](const Alignment& one) {
    return std::pair(one.problem.empty(), one.pairs.size());
  };
  Alignment best = try_out({true, false, false});
  if (!best.problem.empty() || !best.parted.empty()) {
    if (Alignment other = try_out({false, false, false}); merit(other) > merit(best))
      best = std::move(other);
  }
  // Ids that are [sequence, batch] pair in few places, or only token by token against their lanes.
  for (const int variant : {2, 3, 4, 5, 6, 7}) {
    const Attempt how{(variant & 1) == 0, (variant & 4) != 0, (variant & 2) != 0};
    const bool is_scattered = 4 * best.corrections > std::ssize(best.pairs);
    if (best.problem.empty() && !is_scattered) break;
    if ((how.transposes_golden && is_one_row(golden)) ||
        (how.transposes_target && is_one_row(target)))
      continue;
    Alignment found = try_out(how);
    const bool is_better = found.pairs.size() > 2 * best.pairs.size() ||
                           (is_scattered && 2 * found.corrections < best.corrections);
    if (found.problem.empty() && 4 * found.corrections <= std::ssize(found.pairs) && is_better)
      best = std::move(found);
  }
  return best;
}

Alignment align_in_place(const Tokens& golden) {
  Sequences sequences = stated_sequences(golden, lanes_of(golden, false));
  PrefixTree tree;
  sequences.add_to(tree, golden);
  const Chains chains(golden, std::move(sequences));
  std::vector<int64_t> numbers(golden.all.size(), -1);
  Alignment result;
  for (const TokenId last : chains.lasts) {
    for (TokenId id = last; id != kNoToken && numbers[static_cast<size_t>(id)] < 0;
         id = chains.link(id).parent)
      numbers[static_cast<size_t>(id)] = result.sequences;
    ++result.sequences;
  }
  std::vector<int32_t> pairs(golden.all.size(), -1);
  for (TokenId id = 0; id < std::ssize(golden.all); ++id) {
    const Sequences::Link& link = chains.link(id);
    result.padding += link.is_padding ? 2 : 0;
    if (link.is_padding) continue;
    const auto at = static_cast<size_t>(id);
    pairs[at] = static_cast<int32_t>(result.pairs.size());
    result.pairs.push_back({id,
                            id,
                            link.parent == kNoToken ? -1 : pairs[static_cast<size_t>(link.parent)],
                            {numbers[at], tree.nodes[static_cast<size_t>(link.node)].position},
                            chains.is_decoded[at]});
  }
  return result;
}

}  // namespace numprobe
