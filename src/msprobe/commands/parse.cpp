// ATB's .bin files as .pt or .npy. Each is lines of "key=value" up to "$End=1", then the elements.
#include <fmt/format.h>

#include <map>
#include <set>

#include "import/stored_tensor.h"
#include "msprobe/commands/commands.h"
#include "msprobe/commands/spelling.h"
#include "msprobe/export/tensor_files.h"

namespace numprobe::msprobe {
namespace {

namespace fs = std::filesystem;

// By the numbers of aclDataType.
DType atb_dtype(std::string_view number) {
  using enum DType;
  const std::map<std::string_view, DType> dtypes{
      {"0", kFloat32}, {"1", kFloat16}, {"2", kInt8},     {"3", kInt32}, {"4", kUInt8},
      {"6", kInt16},   {"9", kInt64},   {"11", kFloat64}, {"12", kBool}, {"27", kBFloat16}};
  if (!dtypes.contains(number)) throw Error(fmt::format("its dtype '{:.20}' is not known", number));
  return dtypes.at(number);
}

TensorView atb_tensor(std::span<const std::byte> bytes) {
  std::string_view rest(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  std::map<std::string_view, std::string_view> fields;
  while (!fields.contains("$End")) {
    const size_t end = rest.find('\n');
    const std::string_view line = rest.substr(0, end);
    const size_t equals = line.find('=');
    if (end == std::string_view::npos || equals == std::string_view::npos)
      throw Error("it is no tensor file of ATB's");
    fields[line.substr(0, equals)] = line.substr(equals + 1);
    rest.remove_prefix(end + 1);
  }
  if (fields.contains("data")) throw Error("it only names the file that holds its elements");
  const std::optional<Dims> shape = shape_in(fields["dims"]);
  if (!shape) throw Error("its dims are no shape");
  TensorView view{nullptr, atb_dtype(fields["dtype"]), Layout::row_major(*shape)};
  point_at(view, bytes.last(rest.size()));
  return view;
}

}  // namespace

void convert_tensor_files(const fs::path& input, const fs::path& output, const std::string& type,
                          const Console& console) {
  if (!fs::exists(input)) throw Error(input.string() + " does not exist.");
  std::set<fs::path> files{input};
  if (fs::is_directory(input)) files = {fs::directory_iterator(input), fs::directory_iterator()};
  std::erase_if(files, [](const fs::path& file) { return file.extension() != ".bin"; });
  if (files.empty()) {
    throw Error(fmt::format(
        "{} holds no .bin file of ATB's. Dumps of Ascend's kernels (adump) are not supported: they "
        "need CANN. Convert them with its msaccucmp.py.",
        input.string()));
  }
  size_t failures = 0;
  for (const fs::path& file : files) {
    try {
      const Mapping mapping = map_input(file);
      const TensorView view = naming_file(file, [&] { return atb_tensor(mapping.bytes()); });
      const fs::path path = result_path(output, file.stem().string() + '.' + type);
      (type == "npy" ? write_npy : write_pt)(path, view, view.layout.shape);
      console.say("Wrote " + path.string());
    } catch (const Error& error) {
      console.warn(error.what());
      ++failures;
    }
  }
  if (failures > 0)
    throw Error(fmt::format("{} of {} files were not converted.", failures, files.size()));
}

}  // namespace numprobe::msprobe
