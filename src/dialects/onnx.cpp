#include "dialects/onnx.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "dialects/typed_numbers.h"
#include "graph/data_flow.h"
#include "graph/graph.h"
#include "graph/synonyms.h"

namespace numprobe {
namespace {

constexpr std::string_view kOnnxPrefix = "onnx.";

// Products of matrices go by names that PyTorch does not record, as their operands are transposed
// and batched differently. Fused nodes go by their last step, and have other arguments than it.
// clang-format off
constexpr std::string_view kOnnxOperators =
    "add=Add,Sum sub=Sub mul=Mul div=Div neg=Neg abs=Abs pow=Pow sqrt=Sqrt reciprocal=Reciprocal "
    "exp=Exp log=Log sin=Sin cos=Cos tan=Tan sinh=Sinh cosh=Cosh atan=Atan acos=Acos asin=Asin "
    "erf=Erf tanh=Tanh sigmoid=Sigmoid relu=Relu leaky_relu=LeakyRelu,PRelu elu=Elu selu=Selu "
    "celu=Celu softplus=Softplus mish=Mish hardswish=HardSwish hardsigmoid=HardSigmoid "
    "gelu=Gelu,BiasGelu,FastGelu silu=Swish,QuickGelu maximum=Max minimum=Min clamp=Clip "
    "where=Where _to_copy=Cast,CastLike clone=Identity,MemcpyFromHost,MemcpyToHost cat=Concat "
    "repeat=Tile tril=Trilu constant_pad_nd=Pad pixel_shuffle=DepthToSpace "
    "pixel_unshuffle=SpaceToDepth embedding=Gather gather=GatherElements index=GatherND "
    "masked_select=Compress scatter=ScatterElements index_put=ScatterND amax=ReduceMax,GlobalMaxPool "
    "amin=ReduceMin topk=TopK argmax=ArgMax argmin=ArgMin sum=ReduceSum cumsum=CumSum "
    "mean=ReduceMean,GlobalAveragePool norm=ReduceL1,ReduceL2 logsumexp=ReduceLogSumExp "
    "matmul=MatMul,FusedMatMul,MatMulIntegerToFloat,DynamicQuantizeMatMul,MatMulNBits "
    "linear=Gemm,FusedGemm convolution=Conv,ConvTranspose conv2d=FusedConv,NhwcFusedConv "
    "max_pool2d_with_indices=MaxPool avg_pool2d=AveragePool upsample_bilinear2d=Resize "
    "_softmax=Softmax,BiasSoftmax _log_softmax=LogSoftmax native_layer_norm=LayerNormalization "
    "native_batch_norm=BatchNormalization native_group_norm=GroupNormalization,InstanceNormalization "
    "rms_norm=RMSNormalization,SimplifiedLayerNormalization "
    "npu_add_rms_norm=SkipLayerNormalization,SkipSimplifiedLayerNormalization "
    "npu_rotary_mul=RotaryEmbedding attention=Attention,MultiHeadAttention,GroupQueryAttention "
    "round=Round,QuantizeLinear,DynamicQuantizeLinear floor=Floor ceil=Ceil sign=Sign remainder=Mod "
    "eq=Equal ge=GreaterOrEqual gt=Greater le=LessOrEqual lt=Less logical_not=Not arange=Range "
    "view=Reshape,Flatten,Squeeze,Unsqueeze,Transpose,Expand,Slice,Split "
    "rand=RandomUniform,RandomUniformLike,RandomNormal,RandomNormalLike,Bernoulli,Multinomial";
// clang-format on

std::optional<Operator> translate_onnx(std::string_view name) {
  static const Synonyms kCommon(kOnnxOperators);
  if (!name.starts_with(kOnnxPrefix)) return std::nullopt;
  name.remove_prefix(kOnnxPrefix.size());
  Operator known(kCommon(name), "onnx", kNamed | kOpaqueExtras | kUnordered);
  if (name == "Shape" || name == "Size" || name == "CastLike") known.traits |= kTakesShapeOfSelf;
  if (known.name == "rand") known.traits |= kDraws;
  // The runtime's own form of some weights: merged, or laid out for its kernels.
  if (name == "Folded") known.scratch = ~0U;
  return known;
}

// The integers that were computed from shapes and constants alone.
std::vector<bool> find_sizes(const Graph& step) {
  std::vector<bool> is_size(step.values.size());
  for (const Call& call : step.calls) {
    const auto takes_size = [&](const Slot* input) { return is_size[input->value]; };
    if (!call.is_operation() || (call.name != "onnx.Shape" && call.name != "onnx.Size" &&
                                 !std::ranges::all_of(tensors_in(call.inputs), takes_size)))
      continue;
    for (const Slot& output : call.outputs)
      is_size[output.value] = step.values[output.value].dtype == DType::kInt64;
  }
  return is_size;
}

// ONNX has tensors where the user wrote numbers. One in 16 bits is no longer that number.
void unwrap_number(const Graph& step, const std::vector<bool>& is_size, Call& call) {
  if (call.inputs.size() < 2 || call.outputs.empty() || call.inputs[1].value == 0) return;
  const auto number_in = [&](const Slot& slot) -> std::optional<Scalar> {
    const Value& value = step.values[slot.value];
    const std::optional<double> item = value.shape().empty() ? step.item(slot.value) : std::nullopt;
    if (!item) return std::nullopt;
    if (is_size[slot.value] && !is_size[call.outputs[0].value] && std::abs(*item) < 0x1p53)
      return static_cast<int64_t>(*item);
    if (step.calls[value.producer].name == "onnx.Constant" && value.dtype == DType::kFloat32)
      return as_typed_float(*item);
    return std::nullopt;
  };
  const Operator& op = step.op(call);
  if (op.has(kCommutative) && number_in(call.inputs[0])) std::swap(call.inputs[0], call.inputs[1]);
  if (const std::optional<Scalar> number = number_in(call.inputs[1]))
    call.inputs[1] = {op.name == "pow" ? "exponent" : "other", 0, 0, *number};
}

void restate_onnx_arguments(Graph& step) {
  constexpr std::array<std::string_view, 10> kTakeNumbers{"add", "sub", "mul", "div", "pow",
                                                          "eq",  "ge",  "gt",  "le",  "lt"};
  static const Synonyms kArguments("weight=W,Scale,scale bias=B input=X,data");
  std::vector<bool> is_size;
  for (Call& call : step.calls) {
    const Operator& op = step.op(call);
    if (op.convention != "onnx") continue;
    if (is_size.empty()) is_size = find_sizes(step);
    // A runtime hands out copies where PyTorch has views.
    if (op.name == "view") call.flags |= kView;
    for (Slot& slot : call.inputs) {
      if (op.has(kTakesShapeOfSelf) && (slot.name == "data" || slot.name == "target_type"))
        slot.name = "self";
    }
    if (std::ranges::count(kTakeNumbers, op.name) > 0) unwrap_number(step, is_size, call);
    if (op.kind != OperatorKind::kNormalization && !op.has(kConvolution)) continue;
    for (Slot& slot : call.inputs) slot.name = kArguments(slot.name);
  }
}

}  // namespace

Dialect onnx_dialect() { return {&translate_onnx, &restate_onnx_arguments}; }

}  // namespace numprobe
