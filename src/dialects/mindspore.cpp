#include "dialects/mindspore.h"

#include "graph/synonyms.h"

namespace numprobe {
namespace {

// Products of matrices go by names that PyTorch does not record, so that they do not pair with its
// own: their operands are transposed and batched differently.
// clang-format off
constexpr std::string_view kOperators =
    "add=Add,Adds,AddScalar,BiasAdd,AddN,AssignAdd sub=Sub,Subs,SubScalar,AssignSub mul=Mul,Muls "
    "div=Div,Divs,RealDiv,DivMod neg=Neg abs=Abs pow=Pow,PowTensorScalar,Square sqrt=Sqrt "
    "rsqrt=Rsqrt reciprocal=Reciprocal,Inv exp=Exp expm1=Expm1 log=Log log1p=Log1p log2=Log2 "
    "log10=Log10 sin=Sin cos=Cos tan=Tan sinh=Sinh cosh=Cosh atan=Atan acos=ACos,Acos asin=Asin "
    "erf=Erf tanh=Tanh sigmoid=Sigmoid relu=ReLU hardtanh=ReLU6,Hardtanh gelu=GeLU,Gelu,FastGeLU "
    "silu=SiLU elu=Elu selu=SeLU softplus=Softplus leaky_relu=LeakyReLU,PReLU mish=Mish "
    "hardswish=HSwish hardsigmoid=HSigmoid maximum=Maximum minimum=Minimum "
    "clamp=ClampScalar,ClampTensor,ClampMin addcmul=Addcmul addcdiv=Addcdiv lerp=Lerp,LerpScalar "
    "where=Select,SelectV2 masked_fill=MaskedFill,MaskedFillScalar,MaskedFillTensor "
    "_to_copy=Cast,ToDtype,ToOther,ToDevice,TypeAs clone=Clone,Contiguous,Identity,TensorMove "
    "copy=Copy,Assign cat=Concat stack=Stack repeat=Tile,Repeat tril=Tril triu=Triu roll=Roll "
    "flip=ReverseV2 constant_pad_nd=Pad,PadV3,ConstantPadND "
    "index_select=Gather,IndexSelect gather=GatherD index=Index,GatherNd,InnerIndex "
    "index_put=setitem,TensorScatterUpdate,ScatterNdUpdate,IndexPut embedding=Embedding "
    "masked_select=MaskedSelect repeat_interleave=RepeatInterleaveInt,RepeatInterleaveTensor "
    "scatter=TensorScatterElements,Scatter,ScatterValue scatter_add=ScatterAdd,UnsortedSegmentSum "
    "amax=ReduceMax,Max amin=ReduceMin,Min max=MaxDim,ArgMaxWithValue min=MinDim,ArgMinWithValue "
    "topk=TopK,Topk sort=Sort argmax=Argmax,ArgMax sum=Sum,ReduceSum,BiasAddGrad "
    "mean=Mean,ReduceMean cumsum=CumSum,Cumsum norm=Norm,LpNorm,LpNormV2,LinalgVectorNorm "
    "matmul=MatMul,BatchMatMul,Mm linear=Dense "
    "convolution=Conv1D,Conv2D,Conv3D,Convolution,Conv2DPadding,Conv2DTranspose "
    "max_pool2d_with_indices=MaxPool,MaxPoolWithIndices,MaxPoolWithMask "
    "avg_pool2d=AvgPool,AvgPool2D _adaptive_avg_pool2d=AdaptiveAvgPool2D "
    "upsample_nearest2d=UpsampleNearest2D,ResizeNearestNeighbor "
    "upsample_bilinear2d=UpsampleBilinear2D,ResizeBilinearV2 "
    "_softmax=Softmax _log_softmax=LogSoftmax logsumexp=LogSumExp nll_loss_forward=NLLLoss "
    "native_layer_norm=LayerNorm native_batch_norm=BatchNorm native_group_norm=GroupNorm "
    "rms_norm=RmsNorm scaled_dot_product_attention=FlashAttentionScore "
    "round=Round floor=Floor ceil=Ceil trunc=Trunc sign=Sign floor_divide=FloorDiv "
    "threshold_backward=ReluGrad gelu_backward=GeLUGrad,GeluGrad silu_backward=SiLUGrad "
    "dropout=Dropout send=Send recv=Receive detach=StopGradient";
// clang-format on

Operator mindspore_operator(std::string_view name) {
  static const Synonyms kCommon(kOperators);
  if (name.starts_with("Inplace")) name.remove_prefix(std::string_view("Inplace").size());
  if (name.ends_with("Ext")) name.remove_suffix(std::string_view("Ext").size());
  return {kCommon(name), "mindspore", kNamed | kOpaqueExtras | kUnordered | kMayUpdate};
}

std::optional<Operator> translate_mindspore(std::string_view name) {
  constexpr std::string_view kDerivativePrefix = "Grad_";
  if (name.starts_with(kJitPrefix)) {
    Operator function(name, "mindspore", kCompiled | kNamed);
    // The gradient scaler is two such functions.
    if (name.ends_with("_grad_scale_map")) function.traits |= kScalesLoss;
    if (name.ends_with("_grad_unscale_map")) function.traits |= kUnscalesGradients;
    return function;
  }
  if (!name.starts_with(kMindSporePrefix)) return std::nullopt;
  name.remove_prefix(kMindSporePrefix.size());
  Operator known = mindspore_operator(name);
  if (name.starts_with(kDerivativePrefix)) {
    known.kind = OperatorKind::kDerivative;
    known.forward = mindspore_operator(name.substr(kDerivativePrefix.size()));
  }
  return known;
}

}  // namespace

Dialect mindspore_dialect() {
  return {&translate_mindspore, &restate_mindspore_arguments, &remark_on_mindspore_argument};
}

}  // namespace numprobe
