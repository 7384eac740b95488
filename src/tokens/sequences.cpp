#include "tokens/sequences.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/file.h"
#include "base/json_text.h"
#include "kernels/position_keys.h"

namespace numprobe {
namespace {

// Goes through the lanes, and knows where the pieces of sequences have ended.
class StatedLinks {
 public:
  explicit StatedLinks(const Tokens& tokens) : tokens_(tokens), is_continued_(tokens.all.size()) {
    sequences_.links.resize(tokens.all.size());
  }

  void add(const Lane& lane) {
    if (lane.number == 0) begin_pass(lane);
    const Pass& pass = tokens_.run.passes[at(lane.first).pass];
    TokenId previous = kNoToken;
    bool continues = false;
    int pieces = 0;
    for (int32_t offset = 0; offset < lane.length; ++offset) {
      const TokenId id = lane[offset];
      Sequences::Link& link = sequences_.links[static_cast<size_t>(id)];
      link = {.parent = previous, .is_padding = at(id).is_masked};
      if (link.is_padding) continue;
      const int64_t position = at(id).stated_position;
      const bool starts = previous == kNoToken ||
                          (pass.inputs.starts_piece.empty()
                               ? position >= 0 && position != at(previous).stated_position + 1 &&
                                     id - previous == lane.stride
                               : pass.inputs.starts_piece[static_cast<size_t>(offset)]);
      if (starts) {
        if (previous != kNoToken) ended_.push_back(previous);
        link = offset > 0 && previous == kNoToken ? Sequences::Link{} : link_of_piece(lane, id);
        continues = link.parent != kNoToken;
        ++pieces;
      } else if (continues && pass.inputs.starts_piece.empty()) {
        // Two decoded tokens may have consecutive positions.
        link.is_guess = !awaiting(position).empty();
      }
      previous = id;
    }
    if (previous != kNoToken) ended_.push_back(previous);
    lane_ends_.push_back(pieces == 1 ? previous : kNoToken);
  }

  Sequences finish() && { return std::move(sequences_); }

 private:
  [[nodiscard]] const Token& at(TokenId id) const { return tokens_.all[static_cast<size_t>(id)]; }

  void begin_pass(const Lane& lane) {
    for (const TokenId end : std::exchange(ended_, {})) {
      open_[at(end).stated_position + 1].push_back(end);
      latest_[at(end).stated_position + 1] = end;
    }
    earlier_lane_ends_ = std::exchange(lane_ends_, {});
    if (const int rank = tokens_.run.passes[at(lane.first).pass].rank;
        std::exchange(rank_, rank) != rank) {
      earlier_lane_ends_.clear();
      open_.clear();
      latest_.clear();
    }
  }

  // The ends of pieces that nothing has continued, and whose next position this is.
  std::deque<TokenId>& awaiting(int64_t position) {
    std::deque<TokenId>& ends = open_[position];
    while (!ends.empty() && is_continued_[static_cast<size_t>(ends.front())]) ends.pop_front();
    return ends;
  }

  Sequences::Link link_of_piece(const Lane& lane, TokenId first) {
    const int64_t position = at(first).stated_position;
    if (position == 0 || (position < 0 && lane.length > 1)) return {};
    const TokenId above = std::ssize(earlier_lane_ends_) == lane.count && first == lane.first
                              ? earlier_lane_ends_[static_cast<size_t>(lane.number)]
                              : kNoToken;
    Sequences::Link link{above};
    const bool is_next = above != kNoToken && at(above).stated_position + 1 == position;
    // Decoding keeps its lanes, whatever the positions say.
    if (position > 0 && !is_next && (above == kNoToken || lane.length > 1 || lane.count == 1)) {
      const auto latest = latest_.find(position);
      const std::deque<TokenId>& ends = awaiting(position);
      link.parent = !ends.empty() ? ends.front() : latest != latest_.end() ? latest->second : above;
      link.is_guess = link.parent != above || above == kNoToken;
    }
    if (link.parent != kNoToken) is_continued_[static_cast<size_t>(link.parent)] = true;
    return link;
  }

  const Tokens& tokens_;
  Sequences sequences_;
  std::vector<bool> is_continued_;
  int rank_ = 0;
  std::vector<TokenId> ended_;      // In this pass.
  std::vector<TokenId> lane_ends_;  // Of the lanes that hold one piece.
  std::vector<TokenId> earlier_lane_ends_;
  std::unordered_map<int64_t, std::deque<TokenId>> open_;  // By the next position.
  std::unordered_map<int64_t, TokenId> latest_;
};

}  // namespace

Tokens::Tokens(const Passes& own_run, std::vector<uint32_t> own_passes)
    : run(own_run), passes(std::move(own_passes)), firsts{0} {
  for (const uint32_t pass : passes) {
    const ModelInputs& inputs = run.passes[pass].inputs;
    if (std::ssize(all) + inputs.count() > INT32_MAX)
      throw Error("There are over 2,147,483,647 tokens. Compare fewer steps.");
    const auto columns = static_cast<size_t>(inputs.shape[1]);
    for (size_t token = 0; token < inputs.ids.size(); ++token) {
      all.push_back({inputs.ids[token], inputs.positions.empty() ? -1 : inputs.positions[token],
                     pass, static_cast<int32_t>(token / columns),
                     static_cast<int32_t>(token % columns),
                     !inputs.is_masked.empty() && inputs.is_masked[token]});
    }
    firsts.push_back(static_cast<TokenId>(all.size()));
  }
}

std::vector<Lane> lanes_of(const Tokens& tokens, bool is_transposed) {
  std::vector<Lane> lanes;
  for (size_t pass = 0; pass < tokens.passes.size(); ++pass) {
    const auto& shape = tokens.run.passes[tokens.passes[pass]].inputs.shape;
    const auto rows = static_cast<int32_t>(shape[0]);
    const auto columns = static_cast<int32_t>(shape[1]);
    const TokenId first = tokens.firsts[pass];
    for (int32_t lane = 0; lane < (is_transposed ? columns : rows); ++lane) {
      lanes.push_back(is_transposed ? Lane{first + lane, columns, rows, lane, columns}
                                    : Lane{first + lane * columns, 1, columns, lane, rows});
    }
  }
  return lanes;
}

size_t PrefixTree::Hash::operator()(std::pair<int32_t, int64_t> key) const {
  return mix(static_cast<uint64_t>(key.second)) + static_cast<size_t>(key.first);
}

int32_t PrefixTree::child(int32_t node, int64_t id) const {
  const auto found = children_.find({node, id});
  return found == children_.end() ? kNone : found->second;
}

int32_t PrefixTree::add(int32_t parent, int64_t id, TokenId token) {
  const auto [known, is_new] =
      children_.try_emplace({parent, id}, static_cast<int32_t>(nodes.size()));
  if (is_new) {
    Node& above = nodes[static_cast<size_t>(parent)];
    const Node node{
        id, parent, above.position + 1, kNone, std::exchange(above.first_child, known->second),
        0,  token};
    nodes.push_back(node);
  }
  ++nodes[static_cast<size_t>(known->second)].sequences;
  return known->second;
}

void PrefixTree::mark_ends() {
  for (Node& last : nodes) {
    if (last.first_child != kNone) continue;
    Node* node = &last;
    for (; node->parent != kNone && node->id == last.id;
         node = &nodes[static_cast<size_t>(node->parent)])
      node->may_end = true;
    node->may_end = true;
  }
}

std::vector<bool> Sequences::find_last() const {
  std::vector<bool> is_last(links.size());
  for (size_t id = 0; id < links.size(); ++id) {
    is_last[id] = !links[id].is_padding;
    if (is_last[id] && links[id].parent != kNoToken)
      is_last[static_cast<size_t>(links[id].parent)] = false;
  }
  return is_last;
}

std::vector<bool> Sequences::find_decoded(const Tokens& tokens) const {
  std::vector<bool> is_decoded(links.size());
  for (size_t id = 0; id < links.size(); ++id) {
    if (links[id].is_padding || links[id].parent == kNoToken) continue;
    const auto parent = static_cast<size_t>(links[id].parent);
    is_decoded[id] = tokens.all[parent].pass != tokens.all[id].pass;
    is_decoded[parent] = is_decoded[parent] && is_decoded[id];
  }
  return is_decoded;
}

void Sequences::add_to(PrefixTree& tree, const Tokens& tokens) {
  for (size_t id = 0; id < links.size(); ++id) {
    Link& link = links[id];
    if (link.is_padding || link.node != PrefixTree::kNone) continue;
    link.node = tree.add(
        link.parent == kNoToken ? PrefixTree::kRoot : links[static_cast<size_t>(link.parent)].node,
        tokens.all[id].id, static_cast<TokenId>(id));
  }
}

Sequences stated_sequences(const Tokens& tokens, const std::vector<Lane>& lanes) {
  StatedLinks links(tokens);
  for (const Lane& lane : lanes) links.add(lane);
  return std::move(links).finish();
}

PrefixTree read_sequences(const std::filesystem::path& file) {
  PrefixTree tree;
  read_input(file, [&](std::string_view text) {
    constexpr std::string_view kForm =
        "write a list of token ids for each sequence, as in [[5, 8, 2], [5, 9]].";
    const rapidjson::Document document = parse_json(text);
    if (!document.IsArray() || document.Empty()) throw Error(std::string(kForm));
    int64_t number = 0;
    for (const auto& sequence : document.GetArray()) {
      const auto refusal = [&] { return Error(fmt::format("sequence {}: {}", number, kForm)); };
      if (!sequence.IsArray()) throw refusal();
      int32_t node = PrefixTree::kRoot;
      for (const auto& id : sequence.GetArray()) {
        if (!id.IsInt64()) throw refusal();
        node = tree.add(node, id.GetInt64(), kNoToken);
      }
      ++number;
    }
  });
  return tree;
}

}  // namespace numprobe
