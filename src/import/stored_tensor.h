#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>

#include "base/file.h"
#include "tensor/layout.h"

namespace numprobe {

// A tensor in a file of its own. `view` points into one of the other two members.
struct StoredTensor {
  Mapping file;
  std::shared_ptr<const void> owner;  // Of elements that were compressed.
  TensorView view;
};

// Sets `view.data` to `elements`. Throws Error if they are too few.
void point_at(TensorView& view, std::span<const std::byte> elements);

// Such as "<f4". Empty for a type that NumPy lacks.
std::string_view npy_code(DType dtype);

// Reads NumPy's format. Throws Error, which names the file.
StoredTensor read_npy(const std::filesystem::path& path);

// Reads one dense tensor or parameter that torch.save wrote,
// from any device. It executes nothing. The pickle may have 1 MiB, and a compressed storage 4 GiB.
// Throws Error, which names the file.
StoredTensor read_pt(const std::filesystem::path& path);

// Either of the two, by the extension.
StoredTensor read_tensor_file(const std::filesystem::path& path);

}  // namespace numprobe
