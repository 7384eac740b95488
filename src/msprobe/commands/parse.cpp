// ATB's .bin files as .pt or .npy.
#include <fmt/format.h>

#include <set>

#include "import/stored_tensor.h"
#include "msprobe/commands/commands.h"
#include "msprobe/commands/spelling.h"
#include "msprobe/dump/atb_tensor.h"
#include "msprobe/export/tensor_files.h"

namespace numprobe::msprobe {

namespace fs = std::filesystem;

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
