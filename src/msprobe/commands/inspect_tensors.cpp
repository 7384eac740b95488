// The commands pt and cn of 8.x's interactive parse.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "import/stored_tensor.h"
#include "kernels/row_major_reader.h"
#include "kernels/summarize.h"
#include "msprobe/commands/commands.h"

namespace numprobe::msprobe {
namespace {

std::vector<double> all_numbers(const TensorView& tensor) {
  const TensorView real = as_real(tensor);
  const int64_t count = element_count(real.layout.shape);
  return count == 0 ? std::vector<double>{} : read_numbers(real, 0, count);
}

}  // namespace

void describe_tensor_file(const std::filesystem::path& path, bool saves_text,
                          const Console& console) {
  const StoredTensor tensor = read_tensor_file(path);
  const Dims& shape = tensor.view.layout.shape;
  const Summary summary = summarize(tensor.view, *make_thread_pool(1));
  console.say(fmt::format("{}: shape ({}), {}, max {:g}, min {:g}, mean {:g}", path.string(),
                          fmt::join(shape, ", "), info(tensor.view.dtype).name,
                          plain_statistic(summary, "max"), plain_statistic(summary, "min"),
                          plain_statistic(summary, "mean")));
  if (!saves_text) return;
  std::string text;
  int64_t written = 0;
  for (const double number : all_numbers(tensor.view))
    text +=
        fmt::format("{}{}", number, shape.empty() || ++written % shape.back() == 0 ? '\n' : ' ');
  write_output(path.string() + ".txt", text);
  console.say("Wrote " + path.string() + ".txt");
}

void compare_tensor_files(const TensorFilesRequest& request, const Console& console) {
  const std::vector<double> target = all_numbers(read_tensor_file(request.target).view);
  const std::vector<double> golden = all_numbers(read_tensor_file(request.golden).view);
  for (const std::string& path : {request.target, request.golden})
    describe_tensor_file(path, request.saves_text, console);
  if (target.size() != golden.size())
    throw Error(fmt::format("They have {} and {} elements.", target.size(), golden.size()));
  size_t errors = 0;
  double target_length = 0;
  double golden_length = 0;
  double distance = 0;
  for (size_t i = 0; i < target.size(); ++i) {
    const double error = std::abs(target[i] - golden[i]);
    target_length = std::hypot(target_length, target[i]);
    golden_length = std::hypot(golden_length, golden[i]);
    distance = std::hypot(distance, error);
    const bool is_close =
        target[i] == golden[i] ||
        (std::isfinite(error) && error <= request.atol + request.rtol * std::abs(golden[i]));
    if (!is_close && errors++ < request.most_printed)
      console.say(fmt::format("[{}] {:.9g} against {:.9g}", i, target[i], golden[i]));
  }
  console.say(fmt::format("{} of {} elements are past the tolerance. The cosine is {:.6f}.", errors,
                          target.size(), cosine_from(target_length, golden_length, distance)));
}

}  // namespace numprobe::msprobe
