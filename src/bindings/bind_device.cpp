#include <dlfcn.h>

#include <cmath>

#include "bindings/bindings.h"
#include "bindings/tensor_reader.h"
#include "cuda/job.h"
#include "kernels/position_keys.h"
#include "kernels/row_sketcher.h"
#include "kernels/summarize.h"

namespace numprobe {

namespace nb = nanobind;

namespace {

class CudaKernel {
 public:
  // The library stays loaded, as kernels of it may still be running.
  explicit CudaKernel(const std::filesystem::path& library) {
    void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle != nullptr)
      launch_ = reinterpret_cast<LaunchSummary*>(dlsym(handle, "numprobe_summarize"));
    if (launch_ == nullptr) throw Error(dlerror());
  }

  // False if the tensor has too many axes.
  bool launch(nb::handle description, int device, uintptr_t stream, uintptr_t scratch,
              uintptr_t counts, uintptr_t figures) const {
    const TensorView view = view_of_description(description);
    const std::optional<Shard> shard = shard_of_description(description, view);
    const std::optional<SummaryJob> job = job_for(view, shard ? &*shard : nullptr);
    if (!job) return false;
    // NOLINTBEGIN(performance-no-int-to-ptr)
    const char* failure =
        launch_(&*job, device, reinterpret_cast<void*>(stream), reinterpret_cast<void*>(scratch),
                reinterpret_cast<RowCounts*>(counts), reinterpret_cast<RowFigures*>(figures));
    // NOLINTEND(performance-no-int-to-ptr)
    if (failure != nullptr) throw Error(failure);
    return true;
  }

 private:
  LaunchSummary* launch_ = nullptr;
};

bool rows_agree(nb::handle on_host, nb::handle counts, nb::handle figures, nb::handle rows) {
  const TensorView view = view_of_description(on_host);
  const std::optional<Shard> shard = shard_of_description(on_host, view);
  const Summary exact = summarize(view, *make_thread_pool(1), shard ? &*shard : nullptr);
  const Summary found = summary_of_rows(counts, figures, rows);
  const auto exactly = [](const Summary& s) {
    return std::tie(s.count, s.nans, s.positive_infs, s.negative_infs, s.masks, s.zeros, s.digest,
                    s.pattern);
  };
  const double limit = exact.norm * (info(view.dtype).component == DType::kFloat64 ? 1e-13 : 2e-6);
  return exactly(exact) == exactly(found) && length(exact.sketch - found.sketch) <= limit &&
         std::ranges::all_of(
             std::array{&Summary::min, &Summary::max, &Summary::mean, &Summary::norm},
             [&](auto figure) { return std::abs(exact.*figure - found.*figure) <= limit; });
}

}  // namespace

void bind_device(nb::module_& m) {
  m.attr("CUDA_SCRATCH_BYTES") = kCudaScratchBytes;
  m.attr("WORD_KEYS") = std::vector<uint32_t>(kWordKeys.begin(), kWordKeys.end());
  m.def("mask_limit", [](std::string_view dtype) {
    return mask_limit(info(dtype_named(dtype).value_or(DType::kOpaque)).component);
  });
  m.def("is_summarised", [](std::string_view dtype) {
    return dtype_named(dtype).value_or(DType::kOpaque) != DType::kOpaque;
  });
  m.def("row_signs", &row_signs);
  m.def("rows_agree", &rows_agree);
  nb::class_<CudaKernel>(m, "CudaKernel")
      .def(nb::init<const std::filesystem::path&>())
      .def("launch", &CudaKernel::launch);
}

}  // namespace numprobe
