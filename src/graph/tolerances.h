// Every number by which a comparison of runs pairs calls and tells rounding from a fault.
#pragma once

namespace numprobe {

// Errors here are relative unless a line says otherwise. `./run bench accuracy` shows what a change
// to one does.
struct Tolerances {
  struct Measuring {
    // A sketch's distance is within this factor of the true one all but once in a thousand times.
    double sketch_error = 1.4;
    // Code that cannot use -Inf writes masks as -1e4 or lower.
    double mask_like = 9900;
    // Two extremes are a small sample: the typical error may be this many times theirs.
    double extremes_sample = 3;
    // Bases nearer than this hold the same data, so their views differ in arrangement only.
    double same_base = 0.25;
    // A second golden run is one sample of the noise; another is seldom this much larger.
    double noise_margin = 4;
  } measuring;

  struct Matching {
    // Results pair in rounds: within float32 rounding, within 16-bit rounding, and still related.
    // Unrelated tensors are about 1.4 apart.
    double same_result = 1e-4;
    double near_result = 0.03;
    double related_result = 0.3;
    // Weights that agree to 16-bit rounding identify a renamed module.
    double same_weights = 0.03;
    // A candidate further from the expected place must have at most this share of the distance,
    // which a sketch's own error cannot give it.
    double clearly_nearer = 0.7;
    // Fewer numbers than this are near each other by chance.
    int few_elements = 8;
  } matching;

  struct Rounding {
    // Correct kernels for float32 and float64 differ by a few units in the last place. Those for
    // narrower types compute in float32 and round once.
    double kernel_ulps = 4;
    // Roundings of its result that any operator is allowed: both runs round, some kernels twice.
    double result_margin = 4;
    // The same for a weight or buffer that was only cast, and for one that an optimizer wrote.
    double stored_margin = 3;
    double update_margin = 8;
    // Kernels sum in blocks, so n terms lose this share of sqrt(n) roundings.
    double blocked_sum = 0.125;
    // Schedulers on other platforms give hyperparameters that differ by a float32 rounding.
    double hyperparameter = 1e-7;
    // The most that a subnormal scalar, as 1e-5 is in float16, may be off through rounding.
    double subnormal_scalar = 0.05;
    // A scalar that was computed from a tensor's number is off by a power of that number's factor,
    // to within this share. One that was summed from several is off by at most their largest error.
    double host_power = 0.1;
    // Nobody types a number of more digits than this, so one that has them was computed.
    int typed_digits = 6;
  } rounding;

  // How many times its typical error an operator may show, where the error lies as badly as it can.
  struct Amplification {
    double activation = 1.2;  // The steepest slope of GELU and SiLU is 1.13.
    double product = 4;       // Errors and weights can share their leading directions.
    double attention = 8;     // Two products and a softmax.
    double scatter = 6;       // Equal errors add up in full where many elements land in one place.
    double unknown = 30;      // An operator without a rule: wide enough for a norm or a softmax.
    double unknown_backward = 100;  // A backward subtracts nearly equal terms as well.
    double ill_conditioned = 1e6;   // Inverses and factorisations have no useful bound.
    double unseen = 3;              // Typical for a module whose operators were not recorded.
  } amplification;

  struct Propagation {
    // Past this error, first-order estimates mean nothing.
    double linear_range = 0.15;
    // The worst case is seldom near. A limit is this many times the geometric mean of the typical
    // and the worst error,
    double mean_margin = 4;
    // and at most this many times the worst, as a sketch may be off by a third either way.
    double worst_margin = 2;
    // A choice flips where candidates are within the error of each other. For normal data that
    // share is below this many times the error.
    double flips_per_error = 10;
    // Fewer expected flips than this count as none, for any would excuse all that follows.
    double unlikely_flips = 1e-3;
    // With fewer than this, two in one tensor happen less than once in ten thousand times.
    double lone_flips = 0.01;
    // With fewer choices than this, one flip is any error.
    double few_choices = 16;
    // Unseen work gets the error of the latest activations. That fades by this with each value.
    double fading = 0.9;
    // A collective may be off by this many times the sum of what the ranks fed into it.
    double collective_margin = 3;
  } propagation;

  // For work that only one run does, which is judged where the runs meet again.
  struct Unpaired {
    // How many times its prediction an error may be, as that passed unchecked through several
    // calls,
    double margin = 5;
    // and if the work only adds, copies and scales, which amplifies nothing.
    double linear_margin = 2;
    // A prediction carried through unseen calls counts up to this many times one through seen ones.
    double loose_prediction = 30;
    // A gradient this much smaller than its module's others is zero in exact arithmetic,
    double vanishing_gradient = 10;
    // and so may be off by this many roundings of those.
    double vanishing_margin = 16;
  } unpaired;

  struct NormTest {
    double fewest_elements = 16;  // With fewer, rounding does not average out of a norm.
    double fewest_dominant = 5;   // Down to so few, the rest of the error can still show a factor.
    double deviations = 3;        // Of the part of the error that lies along the tensor.
    double most_explained = 0.5;  // Past this the test's first-order terms mean nothing.
    double highest_degree = 3;    // A cube triples a change of its input's norm.
    // The share of the error that may lie along the tensor by structure, if every element counts
    // alike. A product or a curve weighs signal and error along the same directions.
    double aligned = 0.3;
    double aligned_if_weighted = 1.5;
    // Whatever the operator, noise moves a norm by less than this many times the rest of the error.
    double along_to_across = 2.5;
  } norm_test;

  struct Updates {
    double slope_margin = 4;  // Momentum and bias correction scale a step by less than this.
    double decay = 0.1;       // Weight decay passes on at most this share of a weight's error.
    double reversal = 3;      // A step that turns around is off by twice its size; and a margin.
    // Noise turns an update, and a wrong rate or bias correction scales it. Of an update with at
    // least this many elements, the factor may be off by this share of the rest of the error.
    double fewest_elements = 16;
    double scale_share = 0.75;
    // An adaptive rule turns the elements around whose gradient is within its error e of zero,
    // which moves the update by sqrt(e). Most updates of a step stay within this many times that.
    double turned_margin = 10;
    // A moment is at most quadratic in the gradient, whose largest elements weigh most.
    double moment_margin = 8;
    // Some optimizers take 1 - beta in float32, which is this far off for 0.9999.
    double rounded_factor = 2e-4;
    // After steps that were not compared, a weight is blamed if it drifted this many times as far
    // as the median.
    double outlying_drift = 30;
  } updates;

  struct Blame {
    // An error has cancelled where it falls to this share of its size.
    double cancelled = 1.0 / 3;
    // A culprit's error is not spread as rounding is, so a call that it reaches is blamed too only
    // this far past its limit,
    double independent_margin = 10;
    // and is not blamed for its structure if its inputs are this far off.
    double unrelated_inputs = 0.3;
    // Inputs this far off in regrouped work may make up for an argument that differs.
    double compensating_inputs = 0.1;
    // An angle whose dtype has steps of this many radians, and whose sine is this far off, has lost
    // its meaning.
    double coarse_radians = 0.5;
    double coarse_sine = 0.02;
  } blame;

  // For the audit of outcomes, which trusts the limits above only where they mean something.
  struct Audit {
    // The plain ceiling for results that were computed with roundoff u is this many times sqrt(u):
    // 4e-4 in float32, 0.035 in float16, 0.1 in bfloat16. Of a gradient's elements a share u lies
    // within rounding of a kink and changes sides, which moves it by sqrt(u).
    double half_digits = 1.6;
    // A forward pass has no such jumps, and stays within this many roundings: 6e-5 in float32.
    double forward_roundings = 1000;
    // Unjudged work may amplify an error e that was measured before it this many times, up to
    // sqrt(e) and to the largest limit that means something.
    double amplification = 30;
    double meaningful_limit = 0.3;
    // Under a larger limit, an error is accounted for up to this many times the typical one.
    double typical_margin = 3;
    // Predictions compound. They are trusted through this many unmeasured operators in a row,
    // which is more than attention or a norm takes when it is written out.
    int longest_stretch = 24;
    // An outcome is plainly wrong at this many times its ceiling, or this far off with a norm that
    // noise cannot give it.
    double far = 30;
    double unrelated = 0.5;
    double other_norm = 2;
    // A module's bias gradient or running mean may be zero in exact arithmetic. Its error counts
    // against this share of the size of its module's other tensors.
    double sibling_share = 0.25;
  } audit;

  // For rows of tokens, which are judged at the boundaries of modules. `./run bench tokens` shows
  // how near healthy runs come.
  struct Tokens {
    // A token's error may be this many times the error that led to it, plus a rounding.
    double margin = 12;
    // Among many tokens, this share may be past that, up to this many times further.
    double outlying_share = 0.002;
    double outlying = 4;
    // The median of at least so many tokens is far steadier than any one of them.
    double median_margin = 4;
    int fewest_tokens = 4;
    // So is the worst tenth of ten times as many, which shows a fault in one of several experts.
    double decile_margin = 5;
    // Attention amplifies by more than the margin allows for once its logits are larger than this.
    double usual_logits = 4;
    // A row that is small beside the others is mostly their rounding. Its error counts against
    // this share of the median norm.
    double least_norm = 0.25;
    // A kink changes single rows of a gradient by any amount, so this share must be past the limit.
    double gradient_share = 0.25;
    // Each of a router's choices flips for at most this many times the error of its input, as a
    // share of the tokens. With 2 of 8 experts it is about once, and with 8 of 128 three times.
    double flips_per_error = 10;
    // One token's output may be this many times sqrt(u) off: 0.002 in float32, 0.25 in bfloat16.
    double output_margin = 4;
    // The same token in the same context is nearer than this, and in another context further.
    double same_context = 0.1;
    // So many ids in a row are not equal by chance.
    int telling_ids = 8;
  } tokens;

  // For a run whose modules were given the golden tensors. `./run bench following` shows how near
  // healthy runs come.
  struct Following {
    // An error of up to this many roundings is that of a recent cast. It is noise, which has no
    // direction in common with the weights,
    double fresh_roundings = 4;
    // so a result is within this many times its typical error and its own rounding together. Two
    // sketches, of the input and the result, are seldom off by more than 1.6 between them.
    double margin = 2.3;
    // Where many products are summed, a few large weights may meet the largest errors.
    double summed_margin = 3.5;
    // A gradient that is a power of two off by more bits than this has a loss scale.
    double fewest_scale_bits = 3.5;
    // Two draws of one distribution are within this many standard errors.
    double draw_deviations = 6;
  } following;
};

inline constexpr Tolerances kTolerances;

}  // namespace numprobe
