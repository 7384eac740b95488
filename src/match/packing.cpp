#include "match/packing.h"

#include <algorithm>
#include <span>

#include "graph/tolerances.h"
#include "kernels/row_sketcher.h"

namespace numprobe {
namespace {

using Rows = Packing::Rows;

// A parameter, or one matrix of a stack.
struct Matrix {
  Rows rows;
  RowsView view;  // Of the whole parameter.
  CallId call = 0;
  std::string_view module;
  int64_t stack = 1;  // How many matrices it has.
  bool is_taken = false;
};

std::vector<Matrix> loose_weights(const Graph& step, const Graph& other,
                                  const std::vector<CallId>& partners) {
  std::vector<Matrix> found;
  int order = 0;
  for (CallId id = 1; id < step.call_end(); ++id) {
    const Call& call = step.calls[id];
    if (call.kind != CallKind::kParameter || call.phase != Phase::kForward || call.outputs.empty())
      continue;
    const Value& value = step.values[call.outputs[0].value];
    const std::vector<Slot>& partner = other.calls[partners[id]].outputs;
    ++order;
    if (value.rows->data == nullptr ||
        (!partner.empty() && correspond(other.values[partner[0].value].shape(), value.shape())))
      continue;
    const bool is_stack = value.shape().size() == 3 && value.shape()[2] == value.rows->cut.width;
    found.push_back({{qualified_name(call), 0, value.rows->count, order},
                     value.rows,
                     id,
                     call.module,
                     is_stack ? value.shape()[0] : 1});
  }
  return found;
}

// Finds each row of a weight among the other run's rows of its width.
class RowMatcher {
 public:
  explicit RowMatcher(std::vector<Matrix>& goldens) : goldens_(goldens) {}

  std::vector<Rows> parts_of(const Matrix& weight) {
    constexpr int64_t kRowsBetweenTries = 16;
    std::vector<Rows> parts;
    Matrix* source = nullptr;
    for (int64_t row = 0; row < weight.rows.count; ++row) {
      const RowSketch own = weight.view[row];
      const int64_t next = parts.empty() ? 0 : parts.back().first + parts.back().count;
      const bool goes_on = source != nullptr
                               ? next < source->rows.count && is_same(source->view[next], own)
                               : next > kRowsBetweenTries && row % kRowsBetweenTries != 0;
      if (!goes_on) {
        const auto [matrix, first] = nearest(weight.view.cut, own);
        if (matrix != nullptr || source != nullptr || parts.empty())
          parts.push_back(matrix != nullptr ? Rows{matrix->rows.name, first, 0, matrix->rows.order}
                                            : Rows{});
        source = matrix;
      }
      ++parts.back().count;
    }
    return parts;
  }

 private:
  struct Indexed {
    float key;
    Matrix* matrix;
    int64_t row;
  };

  static bool is_same(const RowSketch& golden, const RowSketch& target) {
    return distance(golden, target) <= kTolerances.matching.same_weights * golden.norm;
  }

  std::pair<Matrix*, int64_t> nearest(RowCut cut, const RowSketch& own) {
    const auto [known, is_new] = indices_.try_emplace(cut.width);
    std::vector<Indexed>& index = known->second;
    for (Matrix& matrix : is_new ? std::span(goldens_) : std::span<Matrix>()) {
      for (int64_t row = 0; row < matrix.rows.count && matrix.view.cut == cut; ++row) {
        if (std::isfinite(matrix.view[row].buckets[0]))
          index.push_back({matrix.view[row].buckets[0], &matrix, row});
      }
    }
    if (is_new) std::ranges::stable_sort(index, {}, &Indexed::key);
    std::pair<Matrix*, int64_t> best;
    const auto slack = static_cast<float>(kTolerances.matching.same_weights) * own.norm;
    float least = slack;
    for (auto one = std::ranges::lower_bound(index, own.buckets[0] - slack, {}, &Indexed::key);
         one != index.end() && one->key <= own.buckets[0] + least && least > 0; ++one) {
      const float apart = distance(one->matrix->view[one->row], own);
      if (apart < least) std::tie(least, best) = std::pair(apart, std::pair(one->matrix, one->row));
    }
    return best;
  }

  std::vector<Matrix>& goldens_;
  std::map<int64_t, std::vector<Indexed>> indices_;  // By width, sorted by the first bucket.
};

// The rows' sketches, sketched again along the other axis. Transposing a matrix transposes this.
using TwoSided = std::array<std::array<double, kWeightRowBuckets>, kWeightRowBuckets>;

TwoSided two_sided(const std::vector<RowSketch>& rows) {
  const std::vector<float> signs = row_signs(std::ssize(rows));
  TwoSided sums{};
  for (size_t row = 0; row < rows.size(); ++row) {
    for (size_t bucket = 0; bucket < kWeightRowBuckets; ++bucket)
      sums[row % kWeightRowBuckets][bucket] += signs[row] * rows[row].buckets[bucket];
  }
  return sums;
}

// Empty if a part is missing.
std::vector<RowSketch> gather(std::span<const Rows> parts, const RowsByName& all) {
  std::vector<RowSketch> rows;
  for (const Rows& part : parts) {
    const auto found = all.find(part.name);
    if (found == all.end() || part.first + part.count > found->second.count) return {};
    for (int64_t row = part.first; row < part.first + part.count; ++row)
      rows.push_back(found->second[row]);
  }
  return rows;
}

double norm_of(const std::vector<RowSketch>& rows) {
  double squares = 0;
  for (const RowSketch& row : rows) squares += double{row.norm} * row.norm;
  return std::sqrt(squares);
}

class PackingFinder {
 public:
  PackingFinder(Sides sides, const Pairing& pairing)
      : loose_{loose_weights(sides.golden, sides.target, pairing.target_of),
               loose_weights(sides.target, sides.golden, pairing.golden_of)},
        rows_{rows_by_name(sides.golden, CallKind::kParameter),
              rows_by_name(sides.target, CallKind::kParameter)} {}

  std::vector<Packing> find() && {
    RowMatcher matcher(loose_[0]);
    for (Matrix& weight : loose_[1]) {
      if (weight.view.cut.buckets < kWeightRowBuckets) continue;
      Packing packing{weight.rows, false, matcher.parts_of(weight), false, weight.call};
      int64_t found = 0;
      for (const Rows& part : packing.parts) found += part.name.empty() ? 0 : part.count;
      // A few rows match by chance.
      if (4 * found < weight.rows.count) continue;
      weight.is_taken = true;
      for (Matrix& golden : loose_[0])
        golden.is_taken = golden.is_taken ||
                          std::ranges::count(packing.parts, golden.rows.order, &Rows::order) > 0;
      packings_.push_back(std::move(packing));
    }
    for (std::vector<Matrix>& side : loose_) unstack(side);
    for (const size_t side : {1, 0}) {
      for (Matrix& weight : loose_[side]) find_transposed(side, weight);
    }
    for (size_t weights = packings_.size(), i = 0; i < weights; ++i)
      add_bias(Packing(packings_[i]));
    return std::move(packings_);
  }

 private:
  static void unstack(std::vector<Matrix>& weights) {
    std::vector<Matrix> matrices;
    for (const Matrix& weight : weights) {
      for (int64_t i = 0; i < (weight.is_taken ? 1 : weight.stack); ++i) {
        Rows& rows = matrices.emplace_back(weight).rows;
        rows.count /= weight.is_taken ? 1 : weight.stack;
        rows.first = i * rows.count;
      }
    }
    weights = std::move(matrices);
  }

  // Its columns are the rows of one weight of the other run, or of a few neighbours in any order.
  void find_transposed(size_t side, Matrix& weight) {
    constexpr size_t kMostParts = 4;
    if (weight.is_taken || weight.view.cut.buckets < kWeightRowBuckets) return;
    std::vector<Matrix*> others;
    for (Matrix& other : loose_[1 - side]) {
      if (!other.is_taken && other.view.cut.width == weight.rows.count) others.push_back(&other);
    }
    for (auto first = others.begin(); first != others.end(); ++first) {
      std::vector<Matrix*> parts;
      int64_t count = 0;
      for (auto next = first;
           next != others.end() && count < weight.view.cut.width && parts.size() < kMostParts;
           ++next)
        count += parts.emplace_back(*next)->rows.count;
      if (count != weight.view.cut.width) continue;
      do {
        if (add_if_transposed(side, weight, parts)) return;
      } while (std::ranges::next_permutation(parts).found);
    }
  }

  bool add_if_transposed(size_t side, Matrix& weight, const std::vector<Matrix*>& parts) {
    Packing packing{weight.rows, side == 0, {}, true, side == 1 ? weight.call : parts[0]->call};
    for (const Matrix* part : parts) packing.parts.push_back(part->rows);
    const Measure measure = measure_packed(packing, rows_[0], rows_[1]);
    if (!measure.is_known() || !(measure.relative() <= kTolerances.matching.same_weights))
      return false;
    weight.is_taken = true;
    for (Matrix* part : parts) part->is_taken = true;
    packings_.push_back(std::move(packing));
    return true;
  }

  // Single numbers match by chance, so a bias is taken to be packed as its weight is.
  void add_bias(Packing packing) {
    const auto to_bias = [&](size_t side, Rows& rows) {
      const auto weight = std::ranges::find(loose_[side], rows.order,
                                            [](const Matrix& one) { return one.rows.order; });
      const auto bias = std::ranges::find_if(loose_[side], [&](const Matrix& one) {
        return weight != loose_[side].end() && one.module == weight->module &&
               one.view.cut.width == 1;
      });
      if (bias == loose_[side].end()) return CallId{0};
      std::tie(rows.name, rows.order) = std::pair(bias->rows.name, bias->rows.order);
      return bias->call;
    };
    const size_t side = packing.is_golden ? 0 : 1;
    packing.parameter = to_bias(side, packing.whole);
    packing.whole.count = 0;
    for (Rows& part : packing.parts) {
      const CallId bias = to_bias(1 - side, part);
      if (bias == 0 || packing.parameter == 0) return;
      if (packing.is_golden && packing.whole.count == 0) packing.parameter = bias;
      packing.whole.count += part.count;
    }
    packing.is_transposed = false;
    if (measure_packed(packing, rows_[0], rows_[1]).is_known())
      packings_.push_back(std::move(packing));
  }

  std::array<std::vector<Matrix>, 2> loose_;  // The golden run's, then the target's.
  std::array<RowsByName, 2> rows_;
  std::vector<Packing> packings_;
};

}  // namespace

RowsByName rows_by_name(const Step& step, CallKind kind) {
  RowsByName rows;
  for (const Call& call : step.calls) {
    const bool is_final_state = call.is_state() && call.phase != Phase::kForward;
    if (call.kind != kind || call.outputs.empty() || is_final_state) continue;
    const RowsView& own = step.values[call.outputs[0].value].rows;
    if (own.data != nullptr) rows[qualified_name(call)] = own;
  }
  return rows;
}

Measure measure_packed(const Packing& packing, const RowsByName& golden, const RowsByName& target) {
  const std::vector<RowSketch> whole =
      gather({&packing.whole, 1}, packing.is_golden ? golden : target);
  const std::vector<RowSketch> parts = gather(packing.parts, packing.is_golden ? target : golden);
  if (whole.empty() || parts.empty()) return {};
  Measure measure;
  measure.state = Measure::State::kDifferent;
  measure.scale = norm_of(packing.is_golden ? whole : parts);
  if (measure.scale == 0) measure.scale = norm_of(packing.is_golden ? parts : whole);
  double squares = 0;
  if (packing.is_transposed) {
    const TwoSided ours = two_sided(whole);
    const TwoSided theirs = two_sided(parts);
    for (size_t i = 0; i < kWeightRowBuckets; ++i) {
      for (size_t j = 0; j < kWeightRowBuckets; ++j)
        squares += std::pow(ours[i][j] - theirs[j][i], 2);
    }
  } else {
    for (size_t row = 0; row < whole.size(); ++row)
      squares += std::pow(distance(whole[row], parts[row]), 2);
  }
  measure.distance = std::max(std::sqrt(squares), std::abs(norm_of(whole) - norm_of(parts)));
  measure.specials_differ = !std::isfinite(squares);
  return measure;
}

std::vector<Packing> find_packings(Sides sides, const Pairing& pairing) {
  return PackingFinder(sides, pairing).find();
}

}  // namespace numprobe
