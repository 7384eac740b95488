// The part of DLPack's C exchange interface (version 1) that describes a tensor without owning it.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "tensor/layout.h"

namespace numprobe {

class DlpackExchange {
 public:
  // Nothing if `capsule` is not an exchange interface of a known version.
  static std::optional<DlpackExchange> from_capsule(nanobind::handle capsule);

  // Nothing unless `tensor` is a strided tensor of a known real dtype in host memory.
  [[nodiscard]] std::optional<TensorView> view(nanobind::handle tensor) const;

 private:
  struct Tensor;
  using Describe = int (*)(void* object, Tensor* out);

  explicit DlpackExchange(Describe describe) : describe_(describe) {}

  Describe describe_;
};

}  // namespace numprobe
