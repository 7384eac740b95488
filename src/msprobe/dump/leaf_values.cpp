#include "msprobe/dump/leaf_values.h"

#include <charconv>
#include <cmath>

#include "base/error.h"
#include "import/statistics.h"
#include "import/stored_tensor.h"
#include "kernels/summarize.h"

namespace numprobe {
namespace {

Dims integers_in(std::string_view text) {
  Dims integers;
  for (const char* next = text.begin(); next != text.end();) {
    int64_t integer = 0;
    const auto [end, error] = std::from_chars(next, text.end(), integer);
    if (error == std::errc()) integers.push_back(integer);
    next = std::max(end, next + 1);
  }
  return integers;
}

}  // namespace

ImportedTensor imported(const TensorView& tensor, Workers& workers) {
  return {tensor.dtype, tensor.layout.shape, summarize(tensor, workers)};
}

ImportedTensor LeafReader::read(const DumpLeaf& leaf) const {
  const DType dtype = dtype_spelled(leaf.dtype);
  const std::filesystem::path file = dump.tensor_file(leaf);
  // A difference check names a file for every tensor, and writes few of them.
  if (!file.empty() && (leaf.md5.empty() || std::filesystem::exists(file))) {
    try {
      const auto known = summarised.find(file.native());
      ImportedTensor tensor = known != summarised.end()
                                  ? known->second
                                  : imported(read_tensor_file(file).view, workers);
      // Narrow types may be widened in the file.
      if (dtype != DType::kOpaque) tensor.dtype = dtype;
      return tensor;
    } catch (const Error& error) {
      unread.add(error.what());
    }
  }
  return {dtype, leaf.shape,
          summary_from({leaf.max, leaf.min, leaf.mean, leaf.norm, leaf.md5}, dtype, leaf.shape)};
}

Scalar scalar_of(const DumpLeaf& leaf) {
  if (leaf.type == "str") return leaf.value;
  if (leaf.type.ends_with("ProcessGroup") || leaf.type == "torch.Size")
    return integers_in(leaf.value);
  if (!leaf.number) return Setting{leaf.value};
  if (leaf.type.starts_with("bool")) return *leaf.number != 0;
  const bool is_integer =
      leaf.type.find("int") != std::string::npos && std::abs(*leaf.number) < 0x1p63;
  return is_integer ? Scalar(static_cast<int64_t>(*leaf.number)) : Scalar(*leaf.number);
}

}  // namespace numprobe
