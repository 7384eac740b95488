// The table of operator rules. To teach numprobe an operator, add its name to a row, or add a row.
#include <fnmatch.h>

#include <algorithm>
#include <ranges>

#include "graph/operator_rule.h"

namespace numprobe {
namespace {

using enum OperatorKind;

// Outputs that are scratch.
constexpr uint32_t kAllButFirst = ~1U;
constexpr uint32_t kSecond = 1U << 1;
constexpr uint32_t kFourth = 1U << 3;
constexpr uint32_t kFifth = 1U << 4;

struct Row {
  std::string_view names;  // Separated by spaces. The first name or pattern that fits wins.
  OperatorRule rule;
};

// clang-format off
constexpr Row kRows[] = {
    {"_to_copy to clone contiguous *npu_dtype_cast *npu_dtype_cast_backward *npu_format_cast", {kCopy, kTransfer}},
    {"abs", {kCopy, kKink}},
    {"neg cat stack constant_pad_nd flip roll tril triu slice_scatter select_scatter _chunk_cat chunk_cat "
     "split_with_sizes_copy all_gather_copy_in pixel_shuffle pixel_unshuffle channel_shuffle", {kCopy}},
    {"slice_backward select_backward diagonal_backward unfold_backward max_pool[23]d_with_indices_backward",
     {kCopy, kSumsOverlaps}},
    {"copy", {kSum, kTransfer}},
    {"add", {kSum, kCommutative}},
    {"maximum minimum", {kSum, kCommutative | kKink}},
    {"clamp", {kSum, kKink}},
    {"sub rsub where masked_fill masked_scatter lerp repeat fill clamp_min clamp_max reflection_pad[12]d "
     "replication_pad2d upsample_nearest[12]d upsample_bilinear2d upsample_bicubic2d im2col", {kSum}},
    {"max min amax amin topk sort max_pool2d_with_indices", {kSelect, kKink}},
    {"embedding index_select gather", {kSelect, kRepeatsIndices}},
    {"nll_loss_forward nll_loss2d_forward", {kSelect, kLoss}},
    {"index _unsafe_index take masked_select median kthvalue cummax cummin max_pool3d_with_indices "
     "adaptive_max_pool2d repeat_interleave", {kSelect}},
    {"embedding_dense_backward index_add scatter_add", {kScatter, kRepeatsIndices}},
    {"index_put index_copy scatter scatter_reduce col2im upsample_nearest2d_backward "
     "upsample_bilinear2d_backward", {kScatter}},
    {"mul", {kProduct, kCommutative}},
    {"addcmul", {kProduct, kAddsFirstInput}},
    {"native_dropout_backward _amp_foreach_non_finite_check_and_unscale", {kProduct}},
    {"div", {kQuotient}},
    {"addcdiv", {kQuotient, kAddsFirstInput}},
    {"pow sqrt", {kPower}},
    {"rsqrt", {.kind = kPower, .exponent = -0.5}},
    {"reciprocal", {.kind = kPower, .exponent = -1}},
    {"log log2 log10 log1p", {kLogarithm}},
    {"exp exp2 expm1 sinh cosh", {kExponential}},
    {"relu leaky_relu hardtanh hardswish hardsigmoid", {kSmooth, kKink}},
    {"gelu silu sigmoid tanh erf softplus elu celu selu mish log_sigmoid_forward atan threshold", {kSmooth}},
    {"sin cos polar", {kPeriodic}},
    {"sum nansum linalg_vector_norm norm trace", {kTotal}},
    {"cumsum", {kTotal, kRunningTotal}},
    {"mean avg_pool[23]d _adaptive_avg_pool2d", {kAverage}},
    {"mm bmm mv dot matmul linear _grouped_mm _scaled_mm", {kContraction}},
    {"addmm baddbmm addbmm addmv _addmm_activation", {kContraction, kAddsFirstInput}},
    {"convolution _convolution conv[123]d", {kContraction, kConvolution}},
    {"convolution_backward", {kContractionBackward, kConvolution}},
    {"matmul_backward linear_backward", {kContractionBackward}},
    {"npu_rotary_mul npu_swiglu npu_swiglu_backward", {kProportional}},
    // It fills the gradients of the sine and the cosine only if they are wanted.
    {"npu_rotary_mul_backward", {kProportional, 0, kAllButFirst}},
    {"_softmax _safe_softmax softmax _masked_softmax", {kSoftmax}},
    {"_log_softmax log_softmax logsumexp", {kLogSoftmax}},
    {"_softmax_backward_data", {kSoftmaxBackward}},
    {"_log_softmax_backward_data", {kLogSoftmaxBackward}},
    {"cudnn_batch_norm", {kNormalization, 0, kFourth}},
    {"native_layer_norm layer_norm native_batch_norm batch_norm _native_batch_norm_legit "
     "_native_batch_norm_legit_no_training miopen_batch_norm native_group_norm group_norm "
     "_fused_rms_norm rms_norm npu_rms_norm npu_layer_norm_eval", {kNormalization}},
    {"npu_add_rms_norm npu_gemma_rms_norm", {kProportional}},
    {"native_layer_norm_backward native_batch_norm_backward cudnn_batch_norm_backward "
     "miopen_batch_norm_backward native_group_norm_backward _fused_rms_norm_backward "
     "npu_rms_norm_backward", {kNormalizationBackward}},
    {"gelu_backward silu_backward sigmoid_backward tanh_backward elu_backward softplus_backward "
     "mish_backward log_sigmoid_backward", {kSmoothBackward}},
    {"threshold_backward hardtanh_backward leaky_relu_backward hardswish_backward hardsigmoid_backward",
     {kKinkedBackward}},
    {"_scaled_dot_product_*attention*_backward _flash_attention_backward _efficient_attention_backward "
     "_cudnn_attention_backward npu_fusion_attention_grad", {kAttentionBackward, kDrawsForDropout}},
    {"scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu", {kAttention, kDrawsForDropout}},
    // A device pads the row sums, and writes the seeds only for dropout.
    {"_scaled_dot_product_*attention* _flash_attention_forward _efficient_attention_forward "
     "_cudnn_attention_forward npu_fusion_attention npu_prompt_flash_attention npu_incre_flash_attention",
     {kAttention, kDrawsForDropout, kAllButFirst}},
    {"round floor ceil trunc sign sgn frac floor_divide remainder fmod heaviside histc", {kDiscrete}},
    {"tan acos asin atanh acosh atan2 logit erfinv linalg_inv_ex _linalg_solve_ex linalg_solve_triangular "
     "linalg_cholesky_ex cholesky_solve _linalg_svd _linalg_eigh linalg_eig linalg_qr linalg_lstsq "
     "linalg_pinv _linalg_det _linalg_slogdet linalg_lu_factor_ex linalg_matrix_exp", {kIllConditioned}},
    {"bernoulli native_dropout", {kGeneric, kDrawsMask}},
    // A device packs the mask into padded bits.
    {"dropout", {kGeneric, kDrawsMask, kAllButFirst}},
    {"_npu_dropout", {kGeneric, kDraws | kDrawsMask, kSecond}},
    {"detach", {kGeneric, kStopsGradient}},
    {"_local_scalar_dense", {kGeneric, kReadsToHost}},
    {"nll_loss_backward nll_loss2d_backward", {kGeneric, kLoss | kTakesShapeOfSelf}},
    {"*ctc_loss", {kGeneric, kLoss, kAllButFirst}},
    {"*ctc_loss_backward", {kGeneric, kLoss | kDependentInputs}},
    {"*rnn_layer", {kGeneric, kRecurrent, kFourth}},
    {"_cudnn_rnn miopen_rnn", {kGeneric, kRecurrent, kFourth | kFifth}},
    {"*rnn_layer_backward _cudnn_rnn_backward miopen_rnn_backward", {kGeneric, kRecurrent | kDependentInputs}},
    {"*segment_reduce*", {kGeneric, kDependentInputs}},
    // Families of which only a trait is known.
    {"*[Ll]oss* *entropy*", {kGeneric, kLoss}},
    {"*lstm* *LSTM* *gru* *GRU* *RNN*", {kGeneric, kRecurrent}},
    {"*[Cc]onv*", {kGeneric, kConvolution}},
    {"*attention*", {kGeneric, kDrawsForDropout}},
    {"*[Ee]mbedding*", {kGeneric, kRepeatsIndices}},
    {"*send* *recv*", {kGeneric, kPointToPoint}},
};

// Those that the documentation of torch.use_deterministic_algorithms lists and that add into
// shared places, beside scatters and the backward of convolutions and attention.
constexpr std::string_view kUnorderedOperators =
    "re*_pad[123]d_backward avg_pool3d_backward _adaptive_avg_pool[23]d_backward "
    "*max_pool[23]d*_backward max_unpool[23]d upsample_*linear*_backward upsample_bicubic2d_backward "
    "_upsample_*_aa_backward nll_loss_forward nll_loss2d_forward *ctc_loss_backward "
    "_embedding_bag*_backward put histc bincount grid_sampler_[23]d_backward index_reduce";
// clang-format on

bool is_among(std::string_view name, std::string_view patterns) {
  const std::string text(name);
  return std::ranges::any_of(patterns | std::views::split(' '), [&](const auto word) {
    const std::string_view pattern(word.begin(), word.end());
    return pattern.find_first_of("*[") == std::string_view::npos
               ? pattern == name
               : fnmatch(std::string(pattern).c_str(), text.c_str(), 0) == 0;
  });
}

}  // namespace

bool sums_in_any_order(std::string_view name) { return is_among(name, kUnorderedOperators); }

std::optional<OperatorRule> find_rule(std::string_view name) {
  for (const Row& row : kRows) {
    if (is_among(name, row.names)) return row.rule;
  }
  return std::nullopt;
}

}  // namespace numprobe
