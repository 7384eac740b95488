// How large an error a correct operator may show, given the errors of its inputs.
#pragma once

#include <limits>
#include <string_view>
#include <vector>

#include "graph/kernel_precision.h"
#include "match/measure.h"

namespace numprobe {

// An error or a limit about which nothing can be said.
inline constexpr double kUnbounded = std::numeric_limits<double>::infinity();

// All errors here are Euclidean distances, not relative ones.
struct OperatorInput {
  std::string_view name;
  const Value* value;
  Magnitude size;
  double error;
  bool is_cast = false;  // The target has the golden value, cast to its dtype.
};

struct OperatorResult {
  const Graph& step;
  const Call& call;
  const Operator& op;
  const Slot& output;
  Magnitude size;  // Of the output.
  std::vector<OperatorInput> inputs;
  // The coarsest floating-point type that the call has in either run, and that of this output.
  DType coarsest;
  DType output_type;
  KernelPrecision kernels;
  double scalar_error = 0;      // Relative, of scalar arguments that differ by rounding only.
  bool has_same_zeros = false;  // It has some, and as many in both runs.
  bool is_followed = false;     // The modules around it were given the golden tensors.
};

struct Allowance {
  double typical = 0;  // The error to expect, for carrying an estimate through unpaired calls.
  double limit = 0;    // Beyond this the call is at fault. Infinite if nothing can be said.
  // The limit to first order, even where the errors are too large to blame a call by it.
  double first_order = limit;
};

Allowance allowance_for(const OperatorResult& result);

// The mean that a norm saves may be all rounding, and then has no part in any result.
inline bool is_saved_mean(std::string_view argument) { return argument.ends_with("mean"); }

// The error of storing a tensor in `dtype`, underflow included, when two kernels computed it.
double rounding_error(const Magnitude& size, DType dtype);

// Whether two scalar arguments of work in `dtype` are one number, rounded otherwise.
bool differ_by_rounding(double golden, double target, DType dtype);

// A number that stands for "as low as this dtype goes" or "as small", and so differs by dtype.
bool is_type_limit(double number, DType dtype);

}  // namespace numprobe
