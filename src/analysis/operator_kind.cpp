#include "analysis/operator_kind.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <utility>

#include "analysis/vocabulary.h"

namespace numprobe {
namespace {

using enum OperatorKind;

constexpr std::string_view kListPrefix = "_foreach_";

// clang-format off
constexpr std::array<std::pair<OperatorKind, std::string_view>, 27> kNames{{
    {kCopy, "_to_copy to clone contiguous neg abs cat stack constant_pad_nd flip roll tril triu "
            "slice_backward select_backward slice_scatter select_scatter diagonal_backward "
            "unfold_backward _chunk_cat chunk_cat split_with_sizes_copy all_gather_copy_in "
            "max_pool2d_with_indices_backward max_pool3d_with_indices_backward "
            "pixel_shuffle pixel_unshuffle channel_shuffle"},
    {kSum, "add sub rsub copy where masked_fill masked_scatter maximum minimum lerp repeat fill "
           "clamp clamp_min clamp_max reflection_pad1d reflection_pad2d replication_pad2d "
           "upsample_nearest1d upsample_nearest2d upsample_bilinear2d upsample_bicubic2d im2col"},
    {kSelect, "index _unsafe_index index_select gather take embedding masked_select max min amax "
              "amin topk sort median kthvalue cummax cummin max_pool2d_with_indices "
              "max_pool3d_with_indices adaptive_max_pool2d nll_loss_forward nll_loss2d_forward "
              "repeat_interleave"},
    {kScatter, "embedding_dense_backward index_add index_put _index_put_impl index_copy scatter "
               "scatter_add scatter_reduce col2im upsample_nearest2d_backward "
               "upsample_bilinear2d_backward"},
    {kProduct, "mul addcmul native_dropout_backward _amp_foreach_non_finite_check_and_unscale"},
    {kQuotient, "div addcdiv"},
    {kPower, "pow sqrt rsqrt reciprocal"},
    {kLogarithm, "log log2 log10 log1p"},
    {kExponential, "exp exp2 expm1 sinh cosh"},
    {kSmooth, "relu gelu silu sigmoid tanh erf softplus elu celu selu leaky_relu hardtanh "
              "hardswish hardsigmoid mish log_sigmoid_forward atan threshold"},
    {kPeriodic, "sin cos polar"},
    {kTotal, "sum nansum cumsum linalg_vector_norm norm trace"},
    {kAverage, "mean avg_pool2d avg_pool3d _adaptive_avg_pool2d"},
    {kContraction, "mm bmm addmm baddbmm addbmm mv addmv dot matmul linear _grouped_mm _scaled_mm "
                   "convolution _convolution conv1d conv2d conv3d _addmm_activation"},
    {kConvolutionBackward, "convolution_backward"},
    {kSoftmax, "_softmax _safe_softmax softmax _masked_softmax"},
    {kLogSoftmax, "_log_softmax log_softmax logsumexp"},
    {kSoftmaxBackward, "_softmax_backward_data"},
    {kLogSoftmaxBackward, "_log_softmax_backward_data"},
    {kNormalization, "native_layer_norm layer_norm native_batch_norm batch_norm "
                     "_native_batch_norm_legit _native_batch_norm_legit_no_training "
                     "cudnn_batch_norm miopen_batch_norm native_group_norm group_norm "
                     "_fused_rms_norm rms_norm"},
    {kNormalizationBackward, "native_layer_norm_backward native_batch_norm_backward "
                             "cudnn_batch_norm_backward miopen_batch_norm_backward "
                             "native_group_norm_backward _fused_rms_norm_backward"},
    {kSmoothBackward, "gelu_backward silu_backward sigmoid_backward tanh_backward elu_backward "
                      "softplus_backward mish_backward log_sigmoid_backward"},
    {kKinkedBackward, "threshold_backward hardtanh_backward leaky_relu_backward hardswish_backward "
                      "hardsigmoid_backward"},
    {kAttention, "scaled_dot_product_attention _scaled_dot_product_flash_attention "
                 "_scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_cudnn_attention "
                 "_scaled_dot_product_efficient_attention"},
    {kAttentionBackward, "_scaled_dot_product_flash_attention_backward "
                         "_scaled_dot_product_flash_attention_for_cpu_backward "
                         "_scaled_dot_product_efficient_attention_backward "
                         "_scaled_dot_product_cudnn_attention_backward"},
    {kDiscrete, "round floor ceil trunc sign sgn frac floor_divide remainder fmod heaviside histc"},
    {kIllConditioned, "tan acos asin atanh acosh atan2 logit erfinv linalg_inv_ex _linalg_solve_ex "
                      "linalg_solve_triangular linalg_cholesky_ex cholesky_solve _linalg_svd "
                      "_linalg_eigh linalg_eig linalg_qr linalg_lstsq linalg_pinv _linalg_det "
                      "_linalg_slogdet linalg_lu_factor_ex linalg_matrix_exp"},
}};
// clang-format on

std::unordered_map<std::string_view, OperatorKind> index_names() {
  std::unordered_map<std::string_view, OperatorKind> kinds;
  for (auto [kind, names] : kNames) {
    while (!names.empty()) {
      const size_t end = std::min(names.find(' '), names.size());
      kinds.emplace(names.substr(0, end), kind);
      names.remove_prefix(std::min(end + 1, names.size()));
    }
  }
  return kinds;
}

std::string_view without_namespace(std::string_view name) {
  return name.substr(name.find('.') + 1);
}

}  // namespace

std::string_view base_name(std::string_view name) {
  if (is_mindspore(name)) return common_operator(without_namespace(name));
  name = is_api(name) ? common_api(without_namespace(name)) : without_namespace(name);
  if (name.starts_with(kListPrefix)) name.remove_prefix(kListPrefix.size());
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  return name;
}

std::string_view differentiated(std::string_view name) {
  return common_operator(name.substr(kDerivativePrefix.size()));
}

OperatorKind kind_of_base(std::string_view base) {
  static const auto kKinds = index_names();
  const auto found = kKinds.find(base);
  return found == kKinds.end() ? kGeneric : found->second;
}

OperatorKind kind_of(std::string_view name) {
  return name.starts_with(kDerivativePrefix) ? kDerivative : kind_of_base(base_name(name));
}

bool is_listwise(std::string_view name) {
  name = without_namespace(name);
  return name.starts_with(kListPrefix) || name.starts_with("_amp_foreach_") ||
         name.starts_with("_fused_adam") || name.starts_with("_fused_sgd");
}

bool is_commutative(std::string_view name) {
  name = base_name(name);
  return name == "add" || name == "mul" || name == "maximum" || name == "minimum";
}

bool is_transfer(std::string_view name) {
  name = base_name(name);
  return name == "_to_copy" || name == "to" || name == "clone" || name == "contiguous" ||
         name == "copy";
}

}  // namespace numprobe
