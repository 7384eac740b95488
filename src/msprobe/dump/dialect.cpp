#include "msprobe/dump/dialect.h"

#include "dialects/aten.h"
#include "graph/synonyms.h"

namespace numprobe::msprobe {

std::optional<Operator> translate_api(std::string_view name) {
  // clang-format off
  static const Synonyms kCommon(
    "add=__add__,__radd__,__iadd__ sub=__sub__,__isub__,subtract rsub=__rsub__ neg=__neg__ "
    "mul=__mul__,__rmul__,__imul__,multiply matmul=__matmul__,__rmatmul__ pow=__pow__,__ipow__,square "
    "div=__truediv__,__itruediv__,__div__,__idiv__,true_divide,divide cat=concat,concatenate "
    "floor_divide=__floordiv__,__ifloordiv__ remainder=__mod__,__imod__ linear=dense clamp=clip "
    "to=float,half,bfloat16,double,type_as,type,astype,cast,cpu,cuda,npu hardtanh=relu6 "
    "max_pool2d_with_indices=max_pool1d,max_pool2d,max_pool3d _adaptive_avg_pool2d=adaptive_avg_pool2d");
  // clang-format on
  const size_t dot = name.find('.');
  if (dot == std::string_view::npos || name[0] < 'A' || name[0] > 'Z') return std::nullopt;
  Operator function = aten_operator(kCommon(name.substr(dot + 1)));
  function.traits |= kComposite;
  return function;
}

}  // namespace numprobe::msprobe
