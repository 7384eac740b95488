#include "tokens/row_judge.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "graph/tolerances.h"
#include "tokens/limits.h"

namespace numprobe {
namespace {

class RowJudge {
 public:
  RowJudge(Columns& columns, double rounding, const std::vector<uint16_t>& map_columns)
      : columns_(columns), pairs_(columns.pairs), rounding_(rounding), map_columns_(map_columns) {
    result_.map.resize(columns.sites.size());
    result_.follows_flip.resize(pairs_.size());
  }

  RowJudgement judge() && {
    Scope outside{0, Errors(pairs_.size(), 0)};
    for (const size_t site : columns_.sites[0].children) visit(site, outside);
    if (!result_.fault && pending_) result_.fault = pending_->fault;
    std::vector<bool>& follows = result_.follows_flip;
    result_.flips = std::ranges::count(follows, true);
    std::unordered_set<int64_t> sequences;
    for (size_t pair = 0; pair < pairs_.size(); ++pair) {
      if (follows[pair]) sequences.insert(pairs_[pair].place.sequence);
    }
    for (size_t pair = 0; pair < pairs_.size(); ++pair)
      follows[pair] = sequences.contains(pairs_[pair].place.sequence);
    return std::move(result_);
  }

 private:
  using enum Boundary::Kind;

  // What is known inside one module.
  struct Scope {
    size_t site = 0;
    Errors level;  // The largest error of each token so far. 1 where a choice has flipped.
    float gain = 0;
    bool is_routed =
        false;  // A router has chosen for each token, so what follows takes each alone.
  };

  // Rows that are unrelated for all tokens may be another convention, such as permuted features.
  // They are at fault unless the module around them ends well.
  struct Pending {
    TokenFault fault;
    size_t scope = 0;
    size_t site = 0;
    bool keeps_norms = false;
    bool has_recovered = false;
  };

  void visit(size_t number, Scope& outer) {
    const Site& site = columns_.sites[number];
    outer.gain = std::max(outer.gain, site.gain_before);
    const bool was_routed = outer.is_routed && site.takes_positions;
    Scope own = enter(number, outer);
    for (const Boundary& boundary : site.boundaries) {
      if (boundary.kind == kChoice) judge_choices(number, boundary, own, outer);
    }
    for (const size_t child : site.children) visit(child, own);
    own.gain = was_routed ? 0 : std::max(own.gain, site.gain_at_end);
    const bool had_recovered = pending_ && pending_->has_recovered;
    Errors returned(pairs_.size(), -1);
    bool is_measured = false;
    for (const Boundary& boundary : site.boundaries) {
      if (boundary.kind == kOutput)
        is_measured = judge_boundary(number, boundary, own, outer, returned) || is_measured;
    }
    if (pending_ && pending_->scope == number) settle(had_recovered);
    for (size_t pair = 0; pair < pairs_.size(); ++pair)
      outer.level[pair] =
          std::max(outer.level[pair], returned[pair] >= 0 ? returned[pair] : own.level[pair]);
    if (!is_measured) outer.gain = std::max(outer.gain, own.gain);
  }

  Scope enter(size_t number, Scope& outer) {
    Scope own{number, Errors(pairs_.size(), -1)};
    int inputs = 0;
    int measured = 0;
    for (const Boundary& boundary : columns_.sites[number].boundaries) {
      if (boundary.kind != kInput || positional_.contains(boundary.tensors[0].rows)) continue;
      if (inputs++ == 0 && is_one_of_several(number)) judge_routing(number, boundary, outer);
      measured += judge_boundary(number, boundary, outer, outer, own.level) ? 1 : 0;
    }
    raise_to(outer.level, own.level);
    const bool is_whole = measured > 0 && measured == inputs;
    for (size_t pair = 0; pair < pairs_.size(); ++pair) {
      if (!is_whole || own.level[pair] < 0 || outer.level[pair] >= 1)
        own.level[pair] = outer.level[pair];
    }
    own.gain = is_whole ? 0 : outer.gain;
    return own;
  }

  // As an expert is.
  [[nodiscard]] bool is_one_of_several(size_t number) const {
    const Site& site = columns_.sites[number];
    return std::isdigit(static_cast<unsigned char>(site.path.empty() ? ' ' : site.path.back())) !=
               0 &&
           std::ranges::count(columns_.sites[site.parent].children, site.type,
                              [&](size_t other) { return columns_.sites[other].type; }) > 1;
  }

  // For an expert that is a module of its own, and takes only its tokens.
  void judge_routing(size_t number, const Boundary& boundary, Scope& outer) {
    const std::vector<size_t> taken = columns_.taken_in_target_only(number, boundary);
    if (!taken.empty()) judge_flips(boundary, taken, std::ssize(pairs_), 1, outer);
  }

  void judge_choices(size_t number, const Boundary& boundary, Scope& own, Scope& outer) {
    const std::optional<Column> column = columns_.measure(number, boundary);
    if (!column) return;
    std::vector<size_t> flipped;
    int64_t tokens = 0;
    for (size_t pair = 0; pair < pairs_.size(); ++pair) {
      tokens += column->errors[pair] >= 0 ? 1 : 0;
      if (column->errors[pair] > 0) reordered_widths_.insert(boundary.width);
      if (column->errors[pair] >= Column::kOtherSet) flipped.push_back(pair);
    }
    judge_flips(boundary, flipped, tokens, boundary.width, own);
    // A router hands its choice to the module around it.
    if (columns_.sites[number].children.size() > 2) return;
    outer.is_routed = outer.site != 0;
    for (const size_t pair : flipped) outer.level[pair] = 1;
  }

  void judge_flips(const Boundary& boundary, const std::vector<size_t>& flipped, int64_t tokens,
                   int64_t choices, Scope& scope) {
    TokenFault fault{TokenFault::Kind::kChoices, &boundary};
    fault.tokens = tokens;
    fault.error_in = median_of(scope.level, 1) + rounding_;
    for (const size_t pair : flipped) {
      // A token that is already far off may choose anything.
      const bool is_sound =
          std::exchange(scope.level[pair], 1) <= kTolerances.tokens.median_margin * fault.error_in;
      result_.follows_flip[pair] = true;
      if (!is_sound) continue;
      fault.affects_prefill = fault.affects_prefill || !pairs_[pair].is_decoded;
      if (fault.bad_tokens++ == 0 || pairs_[pair].place < pairs_[fault.pair].place)
        fault.pair = pair;
    }
    fault.limit =
        kTolerances.tokens.flips_per_error * static_cast<double>(choices) * fault.error_in;
    fault.error_out = static_cast<double>(fault.bad_tokens) / static_cast<double>(tokens);
    const double expected = fault.limit * static_cast<double>(tokens);
    if (static_cast<double>(fault.bad_tokens) > 1 + expected + std::sqrt(expected) &&
        !result_.fault && !pending_)
      result_.fault = fault;
  }

  // `from` is the scope whose work led to the boundary. Returns whether its errors may be passed
  // on.
  bool judge_boundary(size_t number, const Boundary& boundary, const Scope& from,
                      const Scope& outer, Errors& errors) {
    std::optional<Column> column = columns_.measure(number, boundary);
    if (!column) return false;
    if (reordered_widths_.contains(boundary.width)) compare_norms_only(*column);
    if (boundary.kind == kOutput && outer.site == 0 &&
        (boundary.number == 0 && output_site_ != number)) {
      std::tie(result_.outputs, result_.output_boundary, output_site_) =
          std::tuple(column, &boundary, number);
    }
    const Site& site = columns_.sites[number];
    if (boundary.kind == kOutput && site.takes_positions && site.children.empty())
      excuse_shifted(boundary, column->errors);
    draw(number, column->errors);
    if (!result_.fault) {
      ++tests_since_positions_;
      ColumnTest test =
          test_column(pairs_, column->errors,
                      expected_errors(pairs_, from.level, from.gain, rounding_), floor());
      result_.nearest_to_limit = std::max(result_.nearest_to_limit, test.share_of_limit);
      if (pending_) pending_->has_recovered = !test.fault;
      if (test.fault) {
        test.fault->boundary = &boundary;
        suspect(with_positions(*test.fault), *column, number, outer.site);
        return false;
      }
    }
    raise_to(errors, column->errors);
    return true;
  }

  // In float32 there is room for work that amplifies more than any margin allows for.
  [[nodiscard]] double floor() const {
    const double unit = info(DType::kFloat32).roundoff;
    return kTolerances.audit.forward_roundings * unit;
  }

  // The weights of a router's choices come in the order of those.
  static void compare_norms_only(Column& column) {
    for (size_t pair = 0; pair < column.errors.size(); ++pair) {
      if (column.golden_norms[pair] > 0)
        column.errors[pair] =
            std::fmin(column.errors[pair],
                      std::abs(column.target_norms[pair] / column.golden_norms[pair] - 1));
    }
  }

  // Relative positions make a common shift harmless, so the work that follows has to tell.
  void excuse_shifted(const Boundary& boundary, Errors& errors) {
    for (size_t pair = 0; pair < pairs_.size(); ++pair) {
      if (shift_of(columns_.boundaries, pairs_[pair]) == 0 || errors[pair] <= rounding_) continue;
      errors[pair] = -1;
      positional_.insert(boundary.tensors[0].rows);
      if (position_boundary_ == nullptr) position_boundary_ = &boundary;
      tests_since_positions_ = -1;
    }
  }

  // Positions are at fault if they jump within a sequence, or if they are absolute, as what follows
  // at once then shows.
  [[nodiscard]] TokenFault with_positions(TokenFault fault) const {
    const TokenPair& pair = pairs_[fault.pair];
    const int64_t shift = shift_of(columns_.boundaries, pair);
    const bool jumps =
        pair.previous >= 0 &&
        shift != shift_of(columns_.boundaries, pairs_[static_cast<size_t>(pair.previous)]);
    if (position_boundary_ != nullptr && (jumps || (shift != 0 && tests_since_positions_ == 1)))
      std::tie(fault.kind, fault.boundary) =
          std::pair(TokenFault::Kind::kPositions, position_boundary_);
    return fault;
  }

  void suspect(const TokenFault& fault, const Column& column, size_t site, size_t scope) {
    if (pending_) return;
    if (scope == 0 || median_of(column.errors) < kTolerances.audit.unrelated) {
      result_.fault = fault;
      return;
    }
    const double ratio = median_of(column.target_norms) / median_of(column.golden_norms);
    pending_ = {fault, scope, site, std::abs(ratio - 1) < kTolerances.tokens.margin * rounding_};
  }

  void settle(bool had_recovered) {
    const bool is_narrow = kTolerances.tokens.margin * rounding_ > floor();
    if (!had_recovered || !pending_->has_recovered) {
      if (!result_.fault) result_.fault = pending_->fault;
    } else if (is_narrow && !pending_->keeps_norms && !result_.doubtful_site) {
      result_.doubtful_site = pending_->site;
    }
    pending_.reset();
  }

  void draw(size_t number, const Errors& errors) {
    std::vector<float> cells(kMostMapColumns, -1);
    for (size_t pair = 0; pair < errors.size(); ++pair)
      cells[map_columns_[pair]] = std::max(cells[map_columns_[pair]], errors[pair]);
    for (size_t site = number; site != 0; site = columns_.sites[site].parent)
      result_.map[site] = cells;
  }

  Columns& columns_;
  const std::vector<TokenPair>& pairs_;
  const double rounding_;
  const std::vector<uint16_t>& map_columns_;
  std::optional<Pending> pending_;
  std::unordered_set<const std::byte*> positional_;  // Results that depend on shifted positions.
  const Boundary* position_boundary_ = nullptr;      // The first of them.
  int tests_since_positions_ = 0;
  std::unordered_set<int64_t> reordered_widths_;
  size_t output_site_ = 0;
  RowJudgement result_;
};

}  // namespace

int64_t shift_of(const Boundaries& boundaries, const TokenPair& pair) {
  const int64_t golden = boundaries.golden.all[static_cast<size_t>(pair.golden)].stated_position;
  const int64_t target = boundaries.target.all[static_cast<size_t>(pair.target)].stated_position;
  return golden < 0 || target < 0 ? 0 : target - golden;
}

RowJudgement judge_rows(Columns& columns, double rounding,
                        const std::vector<uint16_t>& map_columns) {
  return RowJudge(columns, rounding, map_columns).judge();
}

}  // namespace numprobe
