#include <dlfcn.h>

#include <cmath>

#include "bindings/bindings.h"
#include "bindings/tensor_reader.h"
#include "cuda/job.h"
#include "kernels/device_piece.h"
#include "kernels/device_row.h"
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

Summary summary_on_host(nb::handle description) {
  const TensorView view = view_of_description(description);
  const std::optional<Shard> shard = shard_of_description(description, view);
  return summarize(view, *make_thread_pool(1), shard ? &*shard : nullptr);
}

Summary summary_of_row(uintptr_t counts, uintptr_t figures) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return summary_of(*reinterpret_cast<RowCounts*>(counts), *reinterpret_cast<RowFigures*>(figures));
}

std::optional<Summary> summary_of_sums(std::string_view dtype, int64_t count, nb::handle sums) {
  const auto at = [&](size_t position) { return view_of_description(sums[position]); };
  return summary_of_piece(dtype_named(dtype).value_or(DType::kOpaque), count,
                          {at(0), at(1), at(2), at(3), at(4), at(5), at(6)});
}

nb::tuple tables_as_bytes(const std::vector<int64_t>& runs, int64_t length) {
  const auto bytes_of = [](const auto& table) {
    return nb::bytearray(table.data(), table.size() * sizeof table[0]);
  };
  const BlockTables tables = block_tables(runs, length);
  return nb::make_tuple(bytes_of(tables.sign_bytes), bytes_of(tables.factor_bytes),
                        bytes_of(tables.sketch_rows));
}

bool summary_agrees(const Summary& found, nb::handle on_host) {
  const TensorView view = view_of_description(on_host);
  const Summary exact = summary_on_host(on_host);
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
  m.attr("GROUP_BLOCKS") = kGroupBlocks;
  m.attr("RUN_BLOCKS") = kRunBlocks;
  m.def("mask_limit", [](std::string_view dtype) {
    return mask_limit(info(dtype_named(dtype).value_or(DType::kOpaque)).component);
  });
  m.def("is_summarised", [](std::string_view dtype) {
    return dtype_named(dtype).value_or(DType::kOpaque) != DType::kOpaque;
  });
  m.def("row_signs", &row_signs);
  nb::class_<Summary>(m, "Summary")
      .def(nb::init())
      .def("__add__", &merge)
      .def("agrees_with", &summary_agrees);
  m.def("summary_on_host", &summary_on_host);
  m.def("summary_of_row", &summary_of_row);
  m.def("summary_of_piece", &summary_of_sums);
  m.def("block_tables", &tables_as_bytes);
  nb::class_<CudaKernel>(m, "CudaKernel")
      .def(nb::init<const std::filesystem::path&>())
      .def("launch", &CudaKernel::launch);
}

}  // namespace numprobe
