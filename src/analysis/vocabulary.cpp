#include "analysis/vocabulary.h"

#include <algorithm>
#include <unordered_map>

namespace numprobe {
namespace {

// Entries are separated by spaces, and read "common=other,other".
class Synonyms {
 public:
  explicit Synonyms(std::string_view entries) {
    while (!entries.empty()) {
      std::string_view others = take(entries, ' ');
      const std::string_view common = take(others, '=');
      while (!others.empty()) common_.emplace(take(others, ','), common);
    }
  }

  std::string_view operator()(std::string_view name) const {
    const auto found = common_.find(name);
    return found == common_.end() ? name : found->second;
  }

 private:
  static std::string_view take(std::string_view& text, char separator) {
    const std::string_view first = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(first.size() + 1, text.size()));
    return first;
  }

  std::unordered_map<std::string_view, std::string_view> common_;
};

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
    "send=Send recv=Receive";

constexpr std::string_view kApis =
    "add=__add__,__radd__,__iadd__ sub=__sub__,__isub__,subtract rsub=__rsub__ neg=__neg__ "
    "mul=__mul__,__rmul__,__imul__,multiply matmul=__matmul__,__rmatmul__ pow=__pow__,__ipow__,square "
    "div=__truediv__,__itruediv__,__div__,__idiv__,true_divide,divide cat=concat,concatenate "
    "floor_divide=__floordiv__,__ifloordiv__ remainder=__mod__,__imod__ linear=dense clamp=clip "
    "to=float,half,bfloat16,double,type_as,type,astype,cast,cpu,cuda,npu hardtanh=relu6 "
    "max_pool2d_with_indices=max_pool1d,max_pool2d,max_pool3d _adaptive_avg_pool2d=adaptive_avg_pool2d";

constexpr std::string_view kArguments =
    "weight=gamma,w,embedding_table bias=beta eps=epsilon running_mean=moving_mean "
    "running_var=moving_variance dim=axis padding=pad_mode stride=strides groups=group "
    "keepdim=keep_dims training=is_training";

constexpr std::string_view kClasses = "Linear=Dense Sequential=SequentialCell";
// clang-format on

}  // namespace

std::string_view common_operator(std::string_view mindspore_name) {
  static const Synonyms kCommon(kOperators);
  std::string_view name = mindspore_name;
  if (name.starts_with("Inplace")) name.remove_prefix(std::string_view("Inplace").size());
  if (name.ends_with("Ext")) name.remove_suffix(std::string_view("Ext").size());
  return kCommon(name);
}

std::string_view common_api(std::string_view name) {
  static const Synonyms kCommon(kApis);
  return kCommon(name);
}

std::string_view common_argument(std::string_view name) {
  static const Synonyms kCommon(kArguments);
  return kCommon(name);
}

std::string_view common_class(std::string_view name) {
  static const Synonyms kCommon(kClasses);
  return kCommon(name);
}

}  // namespace numprobe
