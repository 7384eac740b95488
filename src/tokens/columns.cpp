#include "tokens/columns.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "graph/fingerprint.h"
#include "graph/tolerances.h"

namespace numprobe {
namespace {

// The rows of one pass at one boundary, under each layout that they may have.
struct PassRows {
  PassRows(const Tokens& tokens, const Boundary* own, uint32_t pass)
      : boundary(own), tensor(own != nullptr ? tensor_of(*own, pass) : nullptr) {
    if (tensor != nullptr)
      layouts = possible_layouts(tokens.run.passes[pass].inputs, *tensor, own->width,
                                 tokens.run.world_size);
  }

  [[nodiscard]] std::optional<RowSketch> of(const Token& token, size_t layout = 0) const {
    if (layouts.empty()) return std::nullopt;
    const int64_t row =
        row_of(layouts[std::min(layout, layouts.size() - 1)], *tensor, token.i, token.j);
    return row < 0 ? std::nullopt : std::optional(boundary->row(*tensor, row));
  }

  const Boundary* boundary;
  const Tensor* tensor;
  std::vector<RowLayout> layouts;
};

float relative_distance(const RowSketch& golden, const RowSketch& target) {
  const float apart = distance(golden, target);
  return apart > 0 ? std::fmin(apart / std::max(golden.norm, target.norm), 2.0F) : 0;
}

// Shapes may leave the layouts open, as where batch and sequence are equally long. Rows that are
// not of the same token are unrelated, so the nearest choice is the right one.
std::pair<size_t, size_t> choose_layouts(
    size_t golden_layouts, size_t target_layouts, size_t first, size_t end,
    const std::function<float(size_t pair, size_t golden, size_t target)>& error_of) {
  constexpr size_t kSamples = 24;
  std::pair<size_t, size_t> best;
  double least = HUGE_VAL;
  for (size_t choice = 0; choice < golden_layouts * target_layouts; ++choice) {
    const std::pair layouts(choice / target_layouts, choice % target_layouts);
    double sum = 0;
    double count = 0;
    for (size_t pair = first; pair < end; pair += ((end - first) / kSamples) | 1) {
      const float error = error_of(pair, layouts.first, layouts.second);
      sum += std::max(error, 0.0F);
      count += error >= 0 ? 1 : 0;
    }
    if (count > 0 && sum / count < least * kTolerances.matching.clearly_nearer &&
        least > kTolerances.matching.related_result)
      std::tie(best, least) = std::pair(layouts, sum / count);
  }
  return best;
}

float difference_of_choices(const RowSketch& golden, const RowSketch& target) {
  if (golden.buckets[0] != target.buckets[0]) return Column::kOtherSet;
  return golden.buckets[1] != target.buckets[1] ? 1 : 0;
}

void divide(RowSketch& row, float factor) {
  row.norm /= factor;
  for (float& bucket : row.buckets) bucket /= factor;
}

uint64_t identity_of(const Boundary& golden, const Boundary& target, float factor) {
  Fingerprint identity;
  for (const Boundary* boundary : {&golden, &target}) {
    for (const Tensor& tensor : boundary->tensors)
      identity.add(reinterpret_cast<uintptr_t>(tensor.rows))
          .add(tensor.pass)
          .add(static_cast<uint32_t>(tensor.axes[0]));
  }
  return identity.add(std::bit_cast<uint32_t>(factor)).value();
}

void make_relative(Column& column) {
  const auto least =
      static_cast<float>(kTolerances.tokens.least_norm) * median_of(column.golden_norms);
  for (size_t pair = 0; pair < column.errors.size(); ++pair) {
    float& error = column.errors[pair];
    if (error <= 0) continue;
    const float scale = std::max(least, column.golden_norms[pair]);
    error = std::min(1e30F, error / (scale > 0 ? scale : column.target_norms[pair]));
  }
}

}  // namespace

const Tensor* tensor_of(const Boundary& boundary, uint32_t pass) {
  const auto found = std::ranges::lower_bound(boundary.tensors, pass, {}, &Tensor::pass);
  return found != boundary.tensors.end() && found->pass == pass ? &*found : nullptr;
}

float median_of(std::span<const float> numbers, float below) {
  constexpr size_t kSamples = 1024;
  std::vector<float> sample;
  for (const size_t stride : {(numbers.size() / kSamples) | 1, size_t{1}}) {
    if (sample.size() > kSamples / 16) break;
    sample.clear();
    for (size_t i = 0; i < numbers.size(); i += stride) {
      if (numbers[i] >= 0 && numbers[i] < below) sample.push_back(numbers[i]);
    }
  }
  if (sample.empty()) return 0;
  const auto middle = sample.begin() + (std::ssize(sample) - 1) / 2;
  std::ranges::nth_element(sample, middle);
  return *middle;
}

void raise_to(Errors& errors, const Errors& others) {
  for (size_t i = 0; i < errors.size(); ++i) errors[i] = std::max(errors[i], others[i]);
}

Boundaries::Boundaries(const Tokens& golden_tokens, const Tokens& target_tokens,
                       const ModuleNames& names)
    : golden(golden_tokens), target(target_tokens), golden_sites_(target.run.sites.size()) {
  constexpr size_t kSamples = 8;
  std::vector<std::pair<const Boundary*, const Boundary*>> outputs;
  for (size_t site = 1; site < golden_sites_.size(); ++site) {
    const Site& own = target.run.sites[site];
    const auto found = golden.run.site_numbers.find({names.to_golden(own.path), own.occurrence});
    if (found != golden.run.site_numbers.end()) golden_sites_[site] = found->second;
  }
  // A pipeline's later stages may not have been recorded. Then the modules around them end early.
  std::vector<bool> is_paired(golden.run.sites.size());
  for (const size_t partner : golden_sites_) is_paired[partner] = true;
  for (size_t site = 1; site < golden_sites_.size(); ++site) {
    const Site& own = target.run.sites[site];
    const std::vector<size_t>& children = golden.run.sites[golden_sites_[site]].children;
    if (golden.run.world_size != target.run.world_size && golden_sites_[site] != 0 &&
        !children.empty() && !is_paired[children.back()] &&
        own.type == golden.run.sites[golden_sites_[site]].type)
      unfinished_sites_.insert(site);
    for (const Boundary& boundary : own.boundaries) {
      const Boundary* partner = partner_of(site, boundary);
      if (partner != nullptr && boundary.kind == Boundary::Kind::kOutput && !own.takes_positions &&
          tensor_of(boundary, target.passes[0]) != nullptr)
        outputs.emplace_back(partner, &boundary);
    }
  }
  for (size_t i = outputs.size(); i > 0; i -= std::min(i, outputs.size() / kSamples + 1))
    samples_.push_back(outputs[i - 1]);
}

const Boundary* Boundaries::partner_of(size_t site, const Boundary& boundary) const {
  const bool is_end =
      boundary.kind == Boundary::Kind::kOutput || boundary.kind == Boundary::Kind::kOutputGradient;
  if (is_end && unfinished_sites_.contains(site)) return nullptr;
  for (const Boundary& other : golden.run.sites[golden_sites_[site]].boundaries) {
    if (std::tie(other.kind, other.width, other.number) ==
        std::tie(boundary.kind, boundary.width, boundary.number))
      return &other;
  }
  return nullptr;
}

float Boundaries::nearness(TokenId golden_token, TokenId target_token) const {
  const Token& ours = golden.all[static_cast<size_t>(golden_token)];
  const Token& theirs = target.all[static_cast<size_t>(target_token)];
  float sum = 0;
  float count = 0;
  for (const auto& [golden_boundary, target_boundary] : samples_) {
    const auto golden_row = PassRows(golden, golden_boundary, ours.pass).of(ours);
    const auto target_row = PassRows(target, target_boundary, theirs.pass).of(theirs);
    if (!golden_row || !target_row) continue;
    sum += relative_distance(*golden_row, *target_row);
    ++count;
  }
  return count > 0 ? sum / count : 1;
}

Columns::Columns(const Boundaries& own_boundaries, const Alignment& alignment,
                 std::function<void()> release_pages)
    : boundaries(own_boundaries),
      pairs(alignment.pairs),
      sites(own_boundaries.target.run.sites),
      release_pages_(std::move(release_pages)) {
  for (const TokenId first : boundaries.target.firsts) {
    first_pairs_.push_back(static_cast<size_t>(
        std::ranges::lower_bound(pairs, first, {}, &TokenPair::target) - pairs.begin()));
  }
  const std::vector<TokenId>& firsts = boundaries.golden.firsts;
  for (const TokenPair& pair : pairs) {
    golden_passes_.push_back(
        static_cast<size_t>(std::ranges::upper_bound(firsts, pair.golden) - firsts.begin() - 1));
  }
}

std::optional<Column> Columns::measure(size_t site, const Boundary& boundary, float factor) {
  // What one module returns, the next takes.
  constexpr size_t kMostRecent = 8;
  const Boundary* partner = boundaries.partner_of(site, boundary);
  if (partner == nullptr) return std::nullopt;
  const uint64_t identity = identity_of(*partner, boundary, factor);
  auto known = std::ranges::find(recent_, identity, &Recent::first);
  recent_.splice(recent_.begin(), recent_,
                 known != recent_.end()
                     ? known
                     : recent_.emplace(recent_.end(), identity, read(partner, boundary, factor)));
  if (recent_.size() > kMostRecent) recent_.pop_back();
  measured += recent_.front().second ? 1 : 0;
  return recent_.front().second;
}

std::optional<Column> Columns::read(const Boundary* partner, const Boundary& boundary,
                                    float factor) {
  constexpr size_t kMostResident = size_t{128} << 20;
  const Tokens& golden = boundaries.golden;
  const Tokens& target = boundaries.target;
  std::vector<PassRows> goldens;
  size_t golden_layouts = 1;
  for (const uint32_t pass : golden.passes)
    golden_layouts =
        std::max(golden_layouts, goldens.emplace_back(golden, partner, pass).layouts.size());
  const Errors none(pairs.size(), -1);
  Column column{none, none, none};
  const bool is_choice = boundary.kind == Boundary::Kind::kChoice;
  bool has_any = false;
  for (size_t pass = 0; pass < target.passes.size(); ++pass) {
    const PassRows own(target, &boundary, target.passes[pass]);
    const auto compare = [&](size_t pair, size_t golden_layout, size_t target_layout,
                             const auto& use) {
      auto theirs = own.of(target.all[static_cast<size_t>(pairs[pair].target)], target_layout);
      const auto ours = goldens[golden_passes_[pair]].of(
          golden.all[static_cast<size_t>(pairs[pair].golden)], golden_layout);
      if (!ours || !theirs) return -1.0F;
      if (factor != 1) divide(*theirs, factor);
      return is_choice ? difference_of_choices(*ours, *theirs) : use(*ours, *theirs);
    };
    const size_t first = first_pairs_[pass];
    const size_t end = own.layouts.empty() ? first : first_pairs_[pass + 1];
    const auto layouts =
        golden_layouts * own.layouts.size() <= 1
            ? std::pair<size_t, size_t>()
            : choose_layouts(
                  golden_layouts, own.layouts.size(), first, end,
                  [&](size_t pair, size_t ours, size_t theirs) {
                    const float error = compare(pair, ours, theirs, relative_distance);
                    return is_choice && error >= 0 ? std::floor(error / Column::kOtherSet) : error;
                  });
    for (size_t pair = first; pair < end; ++pair) {
      column.errors[pair] = compare(pair, layouts.first, layouts.second,
                                    [&](const RowSketch& ours, const RowSketch& theirs) {
                                      column.golden_norms[pair] = ours.norm;
                                      column.target_norms[pair] = theirs.norm;
                                      return distance(ours, theirs);
                                    });
      has_any = has_any || column.errors[pair] >= 0;
    }
  }
  bytes_read_ += (golden.all.size() + target.all.size()) * sizeof(RowSketch);
  if (bytes_read_ > kMostResident && std::exchange(bytes_read_, 0) > 0) release_pages_();
  if (!has_any) return std::nullopt;
  if (!is_choice) make_relative(column);
  return column;
}

std::vector<size_t> Columns::taken_in_target_only(size_t site, const Boundary& boundary) const {
  std::vector<size_t> taken;
  if (std::ranges::none_of(boundary.tensors, &Tensor::subset)) return taken;
  const Tokens& golden = boundaries.golden;
  const Tokens& target = boundaries.target;
  std::vector<PassRows> goldens;
  goldens.reserve(golden.passes.size());
  for (const uint32_t pass : golden.passes)
    goldens.emplace_back(golden, boundaries.partner_of(site, boundary), pass);
  for (size_t pass = 0; pass < target.passes.size(); ++pass) {
    const PassRows own(target, &boundary, target.passes[pass]);
    for (size_t pair = first_pairs_[pass]; pair < first_pairs_[pass + 1]; ++pair) {
      if (own.of(target.all[static_cast<size_t>(pairs[pair].target)]) &&
          !goldens[golden_passes_[pair]].of(golden.all[static_cast<size_t>(pairs[pair].golden)]))
        taken.push_back(pair);
    }
  }
  return taken;
}

}  // namespace numprobe
