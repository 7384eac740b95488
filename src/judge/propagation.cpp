#include "judge/propagation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>

#include "graph/synonyms.h"
#include "graph/tolerances.h"
#include "match/arguments.h"

namespace numprobe {
namespace {

using enum OperatorKind;
using Input = OperatorInput;

// x / y, where no error stays no error.
double ratio(double x, double y) {
  if (x == 0) return 0;
  return y > 0 ? x / y : kUnbounded;
}

double times(double x, double y) { return x == 0 || y == 0 ? 0 : x * y; }

double relative(const Input& input) { return std::min(ratio(input.error, input.size.norm), 2.0); }

// The error of one element, and that of one of the largest.
double per_element(const Input& input) { return ratio(input.error, std::sqrt(input.size.count)); }
double at_peak(const Input& input) {
  return std::max(per_element(input), relative(input) * input.size.peak);
}

// Independent errors add in squares.
Spread& operator+=(Spread& sum, Spread part) {
  sum.typical = std::hypot(sum.typical, part.typical);
  sum.worst += std::max(part.worst, part.typical);
  sum.jump += part.jump;
  return sum;
}

class Propagator {
 public:
  Propagator(const OperatorResult& result, double accumulator)
      : result_(result), out_(result.size), accumulator_(accumulator) {
    for (const Input& input : result.inputs) {
      if (is_inexact(input.value->dtype) || input.error > 0) data_.push_back(&input);
    }
  }

  [[nodiscard]] Spread of(OperatorKind kind) const {
    if (data_.empty()) return {};
    if (result_.call.has(kView)) return view();
    const Input& x = *data_[0];
    // clang-format off
    switch (kind) {
      case kCopy:                  return each([](const Input& in) { return Spread{in.error}; });
      case kSum:                   return each([&](const Input& in) { return sum(in); });
      case kSelect:                return each([&](const Input& in) { return selection(in); });
      case kScatter:               return each([&](const Input& in) { return scatter(in); });
      case kProduct:               return product();
      case kQuotient:              return quotient();
      case kPower:                 return power(x);
      case kLogarithm:             return logarithm(x);
      case kExponential:           return exponential(x);
      case kSmooth:                return {x.error * std::min(1.0, ratio(out_.norm, x.size.norm)), kTolerances.amplification.activation * x.error};
      case kPeriodic:              return each([&](const Input& in) { return sum(in); });
      case kProportional:          return generic(kTolerances.amplification.product);
      case kTotal:                 return total(x, 1);
      case kAverage:               return total(x, ratio(out_.count, x.size.count));
      case kContraction:           return contraction();
      case kContractionBackward:   return result_.op.has(kConvolution) ? convolution_backward(x) : matmul_backward();
      case kSoftmax:               return exponential(x);
      case kLogSoftmax:            return {x.error, x.error + at_peak(x) * std::sqrt(out_.count)};
      case kSoftmaxBackward:       return product();
      case kLogSoftmaxBackward:    return log_softmax_backward(x);
      case kNormalization:         return normalization(x);
      case kNormalizationBackward: return normalization_backward();
      case kSmoothBackward:        return activation_backward(x, false);
      case kKinkedBackward:        return activation_backward(x, true);
      case kAttention:
      case kAttentionBackward:     return attention(kind == kAttentionBackward);
      case kIllConditioned:        return generic(kTolerances.amplification.ill_conditioned);
      case kDerivative:            return derivative(x);
      default:                     return generic();
    }
    // clang-format on
  }

 private:
  template <typename Rule>
  [[nodiscard]] Spread each(const Rule& rule) const {
    Spread spread;
    for (const Input* input : data_) spread += rule(*input);
    return spread;
  }

  [[nodiscard]] const Input* named(std::initializer_list<std::string_view> names) const {
    const auto found = std::ranges::find_if(data_, [&](const Input* input) {
      return std::ranges::find(names, input->name) != names.end();
    });
    return found == data_.end() ? nullptr : *found;
  }

  [[nodiscard]] double scalar(std::string_view name, double fallback) const {
    const Slot* slot = find_slot(result_.call.inputs, name);
    return slot == nullptr ? fallback : as_number(slot->scalar).value_or(fallback);
  }

  [[nodiscard]] double summing_error(double terms) const {
    return accumulator_ * std::sqrt(terms) * kTolerances.rounding.blocked_sum;
  }

  // The input's error after it is broadcast to the output.
  [[nodiscard]] double broadcast(const Input& in) const {
    return times(in.error, std::sqrt(std::max(1.0, ratio(out_.count, in.size.count))));
  }

  [[nodiscard]] double proportional(const Input& in) const { return relative(in) * out_.norm; }

  // For an operator that is not known, and outputs that only serve the backward.
  [[nodiscard]] Spread generic(double amplification = kTolerances.amplification.unknown) const {
    return each([&](const Input& in) {
      return Spread{proportional(in), amplification * proportional(in)};
    });
  }

  [[nodiscard]] Spread view() const {
    const Input& in = *data_[0];
    const double share = std::sqrt(ratio(out_.count, in.size.count));
    const double typical =
        std::max(times(in.error, share), in.size.is_known ? proportional(in) : 0);
    return {std::min(typical, broadcast(in)), broadcast(in)};
  }

  [[nodiscard]] Spread sum(const Input& in) const {
    const double factor = in.name == "other" ? std::max(std::abs(scalar("alpha", 1)), 1e-30) : 1;
    return {factor * broadcast(in)};
  }

  [[nodiscard]] Spread selection(const Input& in) const {
    const double even = times(in.error, std::sqrt(ratio(out_.count, in.size.count)));
    return {std::max(proportional(in), even), 2 * broadcast(in)};
  }

  [[nodiscard]] static Spread scatter(const Input& in) {
    return {in.error, kTolerances.amplification.scatter * in.error};
  }

  [[nodiscard]] Spread product() const {
    const double factor = std::abs(scalar("value", 1));
    const bool has_addend = result_.op.has(kAddsFirstInput);
    return each([&](const Input& in) -> Spread {
      if (has_addend && &in == data_[0]) return {in.error};
      double rms = factor;
      double peak = factor;
      size_t others = 0;
      for (const Input& other : result_.inputs) {
        if (&other == &in || (has_addend && &other == data_[0])) continue;
        rms *= other.size.rms();
        peak *= other.size.peak;
        ++others;
      }
      if (others == 0) return {proportional(in)};
      const double typical =
          has_addend ? broadcast(in) * rms : std::max(proportional(in), broadcast(in) * rms);
      return {typical, broadcast(in) * peak};
    });
  }

  [[nodiscard]] Spread quotient() const {
    const Input& divisor = result_.inputs.back();
    if (result_.inputs.size() == 1) return {proportional(divisor)};
    if (result_.op.has(kAddsFirstInput)) return generic(kTolerances.amplification.ill_conditioned);
    return each([&](const Input& in) -> Spread {
      const double slope = ratio(&in == &divisor ? out_.peak : 1, divisor.size.least);
      return {proportional(in), times(broadcast(in), slope)};
    });
  }

  [[nodiscard]] Spread power(const Input& x) const {
    if (data_.size() > 1 || x.name == "exponent") return generic();
    const double exponent = scalar("exponent", result_.op.exponent);
    // The slope is steepest at the largest element, or for a root or a negative power the smallest.
    double slope = std::pow(exponent >= 1 ? x.size.peak : x.size.least, exponent - 1);
    if (exponent < 0) slope = std::pow(out_.peak, (exponent - 1) / exponent);
    return {std::abs(exponent) * proportional(x), times(x.error, std::abs(exponent) * slope)};
  }

  [[nodiscard]] Spread logarithm(const Input& x) const {
    return {relative(x) * std::sqrt(out_.count), ratio(x.error, x.size.least)};
  }

  // An absolute error going in is a relative one coming out, and the largest inputs matter most.
  [[nodiscard]] Spread exponential(const Input& x) const {
    return {per_element(x) * out_.norm, std::min(2 * at_peak(x) * out_.norm, x.error * out_.peak)};
  }

  // `weight` is what each term is multiplied by.
  [[nodiscard]] Spread total(const Input& x, double weight) const {
    const double terms = result_.op.has(kRunningTotal)
                             ? x.size.count
                             : std::max(1.0, ratio(x.size.count, out_.count));
    const double summing = summing_error(terms) * std::max(out_.norm, x.size.norm * weight);
    return {std::max(proportional(x), x.error * weight) + summing,
            x.error * weight * std::sqrt(terms) + summing};
  }

  // Sums of `terms` products. Where they cancel, the error stays that of unrelated terms.
  [[nodiscard]] Spread dot_products(const Input& a, const Input& b, double terms) const {
    const double scale =
        std::max(out_.norm, a.size.rms() * b.size.rms() * std::sqrt(terms * out_.count));
    const double typical = scale * (std::hypot(relative(a), relative(b)) + summing_error(terms));
    return {typical, kTolerances.amplification.product * typical};
  }

  [[nodiscard]] Spread contraction() const {
    const size_t first = result_.op.has(kAddsFirstInput) ? 1 : 0;
    if (data_.size() < first + 2) return generic();
    const Input& a = *data_[first];
    const Input& b = *data_[first + 1];
    const Dims& shape = a.value->shape();
    const Dims& weight = b.value->shape();
    if (shape.empty() || weight.empty()) return generic();
    // A grouped product shares the inner axis out among its results.
    const auto inner = static_cast<double>(shape.back());
    const double terms =
        b.name == "weight"
            ? ratio(b.size.count, static_cast<double>(weight[0]))
            : std::min(inner, ratio(a.size.count * b.size.count, out_.count * inner));
    Spread spread = dot_products(a, b, terms);
    for (const Input* other : data_) {
      if (other != &a && other != &b) spread += Spread{broadcast(*other)};
    }
    return spread;
  }

  [[nodiscard]] Spread convolution_backward(const Input& gradient) const {
    const Input* input = named({"input"});
    const Input* weight = named({"weight"});
    if (input == nullptr || weight == nullptr || weight->value->shape().size() < 2)
      return generic();
    const Dims& filters = weight->value->shape();
    switch (result_.output.index) {
      case 1:
        return dot_products(gradient, *weight,
                            ratio(weight->size.count, static_cast<double>(filters[1])));
      case 2:
        return dot_products(gradient, *input,
                            ratio(gradient.size.count, static_cast<double>(filters[0])));
      default:
        return total(gradient, 1);
    }
  }

  [[nodiscard]] Spread matmul_backward() const {
    const Input* gradient = named({"grad", "grad_output"});
    const Input* factor = result_.output.index == 1 ? named({"other", "weight"}) : named({"self"});
    if (gradient == nullptr || factor == nullptr) return generic();
    if (result_.output.index == 3) return total(*gradient, 1);
    return dot_products(*gradient, *factor,
                        std::sqrt(ratio(gradient->size.count * factor->size.count, out_.count)));
  }

  [[nodiscard]] Spread log_softmax_backward(const Input& gradient) const {
    Spread spread{gradient.error, 2 * gradient.error};
    // The result holds exp(output) times each row's sum of gradients, which is at most its size.
    if (const Input* output = named({"output"})) {
      const double scale = std::max(out_.norm, gradient.size.norm);
      spread += Spread{per_element(*output) * scale, at_peak(*output) * scale};
    }
    return spread;
  }

  // The slope of a normalisation: 1 / deviation, times the weight.
  struct Gain {
    double typical;
    double worst;
  };

  [[nodiscard]] static Gain gain_of(const Magnitude& inverse_deviation, const Input* weight) {
    return {inverse_deviation.rms() * (weight != nullptr ? weight->size.rms() : 1),
            inverse_deviation.peak * (weight != nullptr ? weight->size.peak : 1)};
  }

  [[nodiscard]] Spread normalization(const Input& x) const {
    const std::vector<Slot>& outputs = result_.call.outputs;
    // A kernel may round the momentum to the statistic's type. Near 1, that changes by much the
    // share of the old statistic that stays.
    const Input* old = named({common_argument(result_.output.name)});
    const double stays = old != nullptr ? info(result_.output_type).roundoff * old->size.norm : 0;
    if (stays >
            kTolerances.propagation.mean_margin * info(result_.output_type).roundoff * out_.norm &&
        stays > generic().typical)
      return {stays, kTolerances.amplification.unknown * stays};
    if (&result_.output != outputs.data()) return {generic().typical, kUnbounded};
    const Slot* deviation = find_slot(outputs, "out", 3);
    if (deviation == nullptr) deviation = find_slot(outputs, "out", 2);
    if (result_.op.has(kOpaqueExtras)) deviation = nullptr;
    const Magnitude inverse =
        deviation != nullptr ? Magnitude::of(result_.step, deviation->value) : Magnitude{};
    const Gain gain = gain_of(inverse, named({"weight"}));
    return each([&](const Input& in) -> Spread {
      if (in.name == "bias") return {broadcast(in)};
      if (in.name.starts_with("running_") && inverse.is_known) return {};
      if (&in != &x || !inverse.is_known)
        return {proportional(in), kTolerances.amplification.unknown * proportional(in)};
      return {x.error * gain.typical, x.error * gain.worst};
    });
  }

  [[nodiscard]] Spread normalization_backward() const {
    const Input* gradient = named({"grad_out", "grad_output", "dy"});
    const Input* x = named({"input", "self"});
    const Input* inverse = named({"rstd", "save_invstd", "save_var"});
    if (gradient == nullptr || x == nullptr || inverse == nullptr || !inverse->size.is_known)
      return generic(kTolerances.amplification.unknown_backward);
    const Input* weight = named({"weight"});
    const double normalized = std::max(relative(*x), per_element(*x) * inverse->size.rms());
    double error = std::hypot(relative(*gradient), normalized, relative(*inverse));
    if (out_.count < gradient->size.count) {
      const double typical = error * std::max(out_.norm, gradient->size.norm);
      return {typical, typical * std::sqrt(ratio(gradient->size.count, out_.count))};
    }
    if (weight != nullptr) error = std::hypot(error, relative(*weight));
    const Gain gain = gain_of(inverse->size, weight);
    return {error * std::max(out_.norm, gradient->size.norm * gain.typical / 2),
            error * gradient->size.norm * gain.worst};
  }

  [[nodiscard]] Spread activation_backward(const Input& gradient, bool is_kinked) const {
    Spread spread{std::min(gradient.error, 2 * proportional(gradient)),
                  kTolerances.amplification.activation * gradient.error};
    if (data_.size() < 2) return spread;
    const Input& x = *data_[1];
    if (!is_kinked)
      return spread += {x.error * gradient.size.rms() / 2, 2 * x.error * gradient.size.peak};
    // Elements within the error of the kink change sides.
    // Equal inputs are on the same side of the kink in any kernel.
    if (relative(x) <= 1.01 * accumulator_) return spread;
    const double flips = relative(x) * x.size.count;
    // One that changes sides gains or loses a zero, and two that make up for each other are rare.
    // A cast moves elements only onto a kink, so there they cannot.
    if (result_.has_same_zeros && (x.is_cast || flips < kTolerances.propagation.lone_flips))
      return spread;
    spread += Spread{gradient.size.rms() * std::sqrt(flips / 2)};
    spread.jump = gradient.size.peak * std::sqrt(2 + std::min(flips, 16.0));
    return spread;
  }

  [[nodiscard]] Spread attention(bool is_backward) const {
    const Input* query = named({"query"});
    const Input* key = named({"key"});
    const Input* value = named({"value"});
    if (query == nullptr || key == nullptr || value == nullptr || query->value->shape().empty())
      return generic();
    if (!is_backward && &result_.output != result_.call.outputs.data())
      return {generic().typical, kUnbounded};
    // Three axes with a number of heads beside them have all heads in the last.
    const Dims& shape = query->value->shape();
    const double heads = scalar("head_num", scalar("num_heads", 1));
    const bool has_joined_heads = shape.size() == 3 && static_cast<double>(shape[1]) != heads;
    const double root = std::sqrt(static_cast<double>(shape.back()) /
                                  (has_joined_heads ? std::max(heads, 1.0) : 1));
    const double scale = std::abs(scalar("scale", scalar("scale_value", ratio(1, root))));
    const double logits = scale * root * query->size.rms() * key->size.rms();
    double error = std::hypot(relative(*query), relative(*key)) * logits;
    if (const Input* mask = named({"attn_mask", "attn_bias", "bias", "pse"}))
      error += per_element(*mask);
    double size = std::max(out_.norm, value->size.rms() * std::sqrt(out_.count) / 4);
    if (is_backward) {
      error = std::hypot(error, generic().typical / std::max(out_.norm, 1e-300));
      // The softmax's backward subtracts nearly equal terms.
      const double slope =
          scale * root * value->size.rms() * std::max(query->size.rms(), key->size.rms());
      const Input* gradient = named({"dy"});
      size = std::max(out_.norm, (gradient != nullptr ? gradient : data_[0])->size.norm *
                                     (result_.output.index == 3 ? 1 : slope) / 4);
    }
    const double typical = std::hypot(error, relative(*value)) * size;
    return {typical, kTolerances.amplification.attention * typical};
  }

  [[nodiscard]] Spread derivative(const Input& gradient) const {
    const OperatorKind forward = result_.op.forward.kind;
    // The forward's arguments follow the gradients, in the order of this call's results.
    const std::vector<Slot>& slots = result_.call.inputs;
    const auto first =
        std::ranges::find_if(slots, [](auto& slot) { return slot.name != "grad_output"; });
    const auto position = static_cast<ptrdiff_t>(result_.output.index) - 1;
    const Input* x = position >= 0 && position < slots.end() - first
                         ? named({common_argument(first[position].name)})
                         : nullptr;
    const Input* y = named({"output"});
    if (y == nullptr || (x != nullptr && x->name == "bias")) return linear_derivative();
    if (result_.op.forward.has(kKink)) return activation_backward(gradient, true);
    switch (forward) {
      case kCopy:
      case kSum:
      case kSelect:
      case kScatter:
      case kTotal:
      case kAverage:
        return linear_derivative();
      case kSmooth:
      case kPeriodic:
        return activation_backward(gradient, false);
      case kLogSoftmax:
        return log_softmax_backward(gradient);
      case kSoftmax:
      case kExponential:
        return scaled_derivative(gradient.size.norm * y->size.rms(),
                                 kTolerances.amplification.attention);
      case kProduct:
      case kContraction:
      case kQuotient:
      case kPower:
      case kNormalization: {
        // The slope of these is about the size of the output over the spread of the input.
        const double rms = x != nullptr ? x->size.rms() : 0;
        const double mean = forward == kNormalization && x == data_[1] ? x->size.mean : 0;
        const double spread = std::sqrt(std::max(rms * rms - mean * mean, 0.0));
        const bool is_bilinear = forward == kProduct || forward == kContraction;
        return scaled_derivative(
            spread > 0 ? gradient.size.norm * y->size.rms() / spread : 0,
            is_bilinear ? kTolerances.amplification.product : kTolerances.amplification.unknown);
      }
      default:
        return generic(forward == kIllConditioned ? kTolerances.amplification.ill_conditioned
                                                  : kTolerances.amplification.unknown_backward);
    }
  }

  // Gradients that are moved, repeated, scaled or added up.
  [[nodiscard]] Spread linear_derivative() const {
    return each([&](const Input& in) -> Spread {
      if (in.name != "grad_output") return {};
      if (out_.count < in.size.count) return total(in, 1);
      return {proportional(in),
              std::max(kTolerances.amplification.product * proportional(in),
                       std::min(broadcast(in), kTolerances.amplification.scatter * in.error))};
    });
  }

  // Where the terms cancel, the error stays that of a result of the size `natural`.
  [[nodiscard]] Spread scaled_derivative(double natural, double amplification) const {
    double error = 0;
    for (const Input* input : data_) {
      if (input->name != "bias") error = std::hypot(error, relative(*input));
    }
    const double terms = std::max(1.0, ratio(data_[0]->size.count, out_.count));
    const double typical = (error + summing_error(terms)) * std::max(out_.norm, natural);
    return {typical, amplification * typical};
  }

  const OperatorResult& result_;
  const Magnitude& out_;
  double accumulator_;
  std::vector<const Input*> data_;
};

}  // namespace

Spread propagate(const OperatorResult& result, OperatorKind kind, double accumulator) {
  return Propagator(result, accumulator).of(kind);
}

}  // namespace numprobe
