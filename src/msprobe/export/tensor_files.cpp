#include "msprobe/export/tensor_files.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <zip.h>

#include <string>

#include "base/file.h"
#include "import/stored_tensor.h"
#include "kernels/row_major_reader.h"
#include "trace/bytes.h"
#include "trace/format.h"

namespace numprobe {
namespace {

using namespace std::string_literals;

// Valid while `reader` lives.
std::string_view elements_of(RowMajorReader& reader, const TensorView& view) {
  const int64_t count = element_count(view.layout.shape);
  if (count == 0) return {};
  return {reinterpret_cast<const char*>(reader.read(0, count)),
          static_cast<size_t>(count) * info(view.dtype).bytes};
}

std::string pickled_integer(int64_t number) {
  return "\x8a\x08" + std::string(reinterpret_cast<const char*>(&number), sizeof number);
}

std::string pickled_text(std::string_view text) {
  const auto size = static_cast<uint32_t>(text.size());
  return ("X" + std::string(reinterpret_cast<const char*>(&size), sizeof size)).append(text);
}

std::string pickled_tuple(const Dims& numbers) {
  std::string pickle = "(";
  for (const int64_t number : numbers) pickle += pickled_integer(number);
  return pickle + "t";
}

// _rebuild_tensor_v3(storage, offset, shape, strides, requires_grad, hooks, dtype)
std::string pickled_tensor(DType dtype, const Dims& shape, size_t bytes) {
  const std::string storage = "(" + pickled_text("storage") + "ctorch.storage\nUntypedStorage\n" +
                              pickled_text("0") + pickled_text("cpu") +
                              pickled_integer(static_cast<int64_t>(bytes)) + "tQ";
  return "\x80\x02"s + "ctorch._utils\n_rebuild_tensor_v3\n(" + storage + pickled_integer(0) +
         pickled_tuple(shape) + pickled_tuple(row_major_strides(shape)) + "\x89" +
         "ccollections\nOrderedDict\n)R" + fmt::format("ctorch\n{}\ntR.", info(dtype).name);
}

}  // namespace

void write_pt(const std::filesystem::path& path, const TensorView& view, const Dims& shape) {
  RowMajorReader reader(view);
  const std::string_view elements = elements_of(reader, view);
  const std::string pickle = pickled_tensor(view.dtype, shape, elements.size());
  zip_t* archive = zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  if (archive == nullptr) throw Error(fmt::format("cannot write {}", path.string()));
  using Member = std::pair<const char*, std::string_view>;
  for (const auto& [name, bytes] :
       {Member("archive/data.pkl", pickle), Member("archive/byteorder", "little"),
        Member("archive/data/0", elements), Member("archive/version", "3\n")}) {
    const zip_int64_t index =
        zip_file_add(archive, name, zip_source_buffer(archive, bytes.data(), bytes.size(), 0), 0);
    zip_set_file_compression(archive, static_cast<zip_uint64_t>(index), ZIP_CM_STORE, 0);
  }
  if (zip_close(archive) == 0) return;
  const std::string cause = zip_strerror(archive);
  zip_discard(archive);
  throw Error(fmt::format("cannot write {}: {}", path.string(), cause));
}

void write_npy(const std::filesystem::path& path, const TensorView& view, const Dims& shape) {
  const std::string_view code = npy_code(view.dtype);
  std::string header = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   code.empty() ? "<f4" : code, fmt::join(shape, ", "),
                                   shape.size() == 1 ? "," : "");
  constexpr size_t kPreamble = 10;
  header.resize(aligned(kPreamble + header.size() + 1, kTensorAlignment) - kPreamble, ' ');
  header.back() = '\n';
  std::string file = "\x93NUMPY\x01\0"s + static_cast<char>(header.size() % 256) +
                     static_cast<char>(header.size() / 256) + header;
  if (code.empty()) {
    for (const double number : read_numbers(view, 0, element_count(shape))) {
      const auto narrow = static_cast<float>(number);
      file.append(reinterpret_cast<const char*>(&narrow), sizeof narrow);
    }
  } else {
    RowMajorReader reader(view);
    file.append(elements_of(reader, view));
  }
  write_output(path, file);
}

}  // namespace numprobe
