#include "bindings/tensor_reader.h"

#include <nanobind/stl/string.h>

#include <algorithm>

#include "bindings/interruption.h"
#include "kernels/distribution.h"

namespace numprobe {

namespace nb = nanobind;

namespace {

Dims dims_of(nb::handle sequence) {
  Dims dims;
  for (const nb::handle size : sequence) dims.push_back(nb::cast<int64_t>(size));
  return dims;
}

nb::tuple tuple_of(const Dims& dims) {
  nb::list sizes;
  for (const int64_t size : dims) sizes.append(size);
  return nb::tuple(sizes);
}

}  // namespace

TensorView view_of_description(nb::handle description) {
  TensorView view;
  view.dtype =
      dtype_named(nb::cast<std::string>(description.attr("dtype"))).value_or(DType::kOpaque);
  view.layout = {dims_of(description.attr("shape")), dims_of(description.attr("strides"))};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give addresses as numbers.
  view.data = reinterpret_cast<const void*>(nb::cast<uintptr_t>(description.attr("address")));
  if (view.layout.strides.size() != view.layout.shape.size()) {
    view.layout = Layout::row_major(view.layout.shape);
  }
  return view;
}

std::optional<Shard> shard_of_description(nb::handle description, const TensorView& view) {
  const nb::object given = description.attr("shard");
  if (given.is_none()) return std::nullopt;
  const Shard shard{dims_of(given.attr("whole_shape")), dims_of(given.attr("offset")),
                    nb::cast<bool>(given.attr("partial"))};
  return fits(shard, view.layout.shape) ? std::optional(shard) : std::nullopt;
}

TensorReader::TensorReader(nb::handle bridge, Recorder& recorder)
    : recorder_(recorder),
      tensor_type_(bridge.attr("tensor_type")),
      describe_(bridge.attr("describe")),
      to_host_(bridge.attr("to_host")),
      queue_(bridge.attr("queue")) {
  const nb::object plain = bridge.attr("plain");
  if (plain.is_none()) return;
  plain_types_ = nb::tuple(plain.attr("types"));
  reads_host_in_place_ = nb::cast<bool>(plain.attr("reads_host_in_place"));
  description_type_ = nb::module_::import_("numprobe.adapter").attr("TensorDescription");
  storage_of_ = plain.attr("storage_of");
  storage_address_ = plain.attr("storage_address");
  storage_bytes_ = plain.attr("storage_bytes");
  is_lazy_ = plain.attr("is_lazy");
  exchange_ = DlpackExchange::from_capsule(plain.attr("exchange"));
}

bool TensorReader::is_tensor(nb::handle object) const {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr())) != 0;
}

Operand TensorReader::read(nb::handle tensor, bool is_fresh) {
  const auto is_own_type = [&](nb::handle type) { return type.is(tensor.type()); };
  const bool is_plain = std::any_of(plain_types_.begin(), plain_types_.end(), is_own_type);
  Operand operand;
  if (is_plain && shim_ != nullptr) {
    observer::Tensor direct{};
    shim_->describe(tensor.ptr(), &direct);
    read_through_shim(direct, [&] { return tensor; }, operand);
    return operand;
  }
  std::optional<Operand> plain = is_plain ? read_plain(tensor, is_fresh) : std::nullopt;
  check_limits(operand = plain ? std::move(*plain) : read_described(tensor));
  return operand;
}

void TensorReader::read(const observer::Tensor& tensor, std::vector<nb::object>& objects,
                        Operand& operand) {
  const auto object = [&] {
    const nb::handle made = objects.emplace_back(nb::steal(shim_->to_python(tensor.handle)));
    if (!made) throw nb::python_error();
    return made;
  };
  read_through_shim(tensor, object, operand);
}

template <typename Object>
void TensorReader::read_through_shim(const observer::Tensor& tensor, const Object& object,
                                     Operand& operand) {
  const bool is_in_place = tensor.place == observer::Place::kHost && reads_host_in_place_;
  const bool is_queued = !is_in_place && tensor.place != observer::Place::kOther &&
                         queued_.contains({tensor.device, tensor.dtype});
  if ((is_in_place || is_queued) && read_direct(tensor, operand)) {
    if (is_queued) place_on_device(operand, object(), nb::object());
  } else {
    operand = read_described(object());
    if (operand.submit && tensor.place != observer::Place::kOther)
      queued_.emplace(tensor.device, tensor.dtype);
  }
  check_limits(operand);
}

bool TensorReader::read_direct(const observer::Tensor& tensor, Operand& operand) {
  std::optional<DType>& dtype = dtypes_[tensor.dtype];
  if (!dtype) {
    const char* text = shim_->dtype_name(tensor.dtype);
    const std::string_view name = text != nullptr ? text : "";
    dtype = dtype_named(name.substr(name.find('.') + 1)).value_or(DType::kOpaque);
  }
  if (*dtype == DType::kOpaque) return false;
  operand.view.data = tensor.data;
  operand.view.dtype = *dtype;
  for (size_t axis = 0; axis < tensor.rank; ++axis) {
    operand.view.layout.shape.push_back(tensor.shape[axis]);
    operand.view.layout.strides.push_back(tensor.strides[axis]);
  }
  operand.storage = serial_of(tensor.storage);
  return true;
}

void TensorReader::check_limits(Operand& operand) {
  if (within_limits(operand.view.layout.shape)) return;
  recorder_.add_gap("tensors not read", "a shape past the format's limits");
  operand = {};
}

std::optional<Operand> TensorReader::read_plain(nb::handle tensor, bool is_fresh) {
  if (!exchange_ || !reads_host_in_place_) return std::nullopt;
  std::optional<TensorView> view = exchange_->view(tensor);
  if (!view) return std::nullopt;
  // Only the imaginary part of a complex tensor is ever lazy, and that is not contiguous.
  const Dims& strides = view->layout.strides;
  if (std::ranges::count(strides, 1) == 0 && is_lazy_(tensor).ptr() == Py_True) return std::nullopt;

  // Sharded training frees a storage under its tensors, which keep their shapes.
  const nb::object storage = storage_of_(tensor);
  KnownStorage& known = know(storage);
  const auto begin = reinterpret_cast<uintptr_t>(view->data);
  const auto end = begin + static_cast<size_t>(extent(view->layout)) * info(view->dtype).bytes;
  if (is_fresh) {
    known.begin = begin;
    known.end = end;
  } else if (begin < known.begin || end > known.end) {
    known.begin = nb::cast<uintptr_t>(storage_address_(storage));
    known.end = known.begin == 0 ? 0 : known.begin + nb::cast<size_t>(storage_bytes_(storage));
    if (end > known.end) return std::nullopt;
  }
  Operand operand;
  operand.view = std::move(*view);
  operand.storage = known.serial;
  return operand;
}

Operand TensorReader::read_described(nb::handle tensor) {
  const nb::object description = describe_(tensor);
  Operand operand;
  operand.view = view_of_description(description);
  const nb::object storage = description.attr("storage");
  if (PyLong_Check(storage.ptr())) {
    operand.storage = nb::cast<uint64_t>(storage);
    operand.is_anonymous = true;
    operand.is_computed = nb::cast<bool>(description.attr("is_computed"));
  } else if (!storage.is_none()) {
    operand.storage = serial_of(storage);
  }
  if (const nb::object problem = description.attr("problem"); !problem.is_none()) {
    recorder_.add_gap("tensors not read", nb::cast<std::string>(problem));
  } else if (operand.view.dtype == DType::kOpaque) {
    recorder_.add_gap("tensors not read", nb::cast<std::string>(description.attr("dtype")));
  }
  if (!nb::cast<bool>(description.attr("in_place"))) {
    operand.fetch = [this, tensor] { return fetch(tensor); };
  }
  if (nb::cast<bool>(description.attr("is_on_device")))
    place_on_device(operand, tensor, description);
  operand.shard = shard_of_description(description, operand.view);
  return operand;
}

// Without a description, one is made only if the tensor has to be read.
void TensorReader::place_on_device(Operand& operand, nb::handle tensor, nb::object known) {
  operand.fetch = [this, tensor] { return fetch(tensor); };
  operand.queue = this;
  operand.submit = [this, tensor, known = std::move(known)](Payload payload, const Operand& own) {
    const TensorView& view = own.view;
    const nb::object description =
        known ? known
              : call_back(description_type_,
                          nb::str(info(view.dtype).name.data(), info(view.dtype).name.size()),
                          tuple_of(view.layout.shape), tuple_of(view.layout.strides),
                          reinterpret_cast<uintptr_t>(view.data));
    const auto ticket_in = [&](const nb::object& answer) {
      // Nothing arrives under the ticket 0.
      if (answer.is_none()) recorder_.add_gap("tensors not read", "used in capturing a graph");
      return answer.is_none() ? 0 : nb::cast<uint64_t>(answer);
    };
    if (payload == Payload::kRows)
      return ticket_in(call_back(queue_.attr("submit_rows"), tensor, description, own.cut.width,
                                 own.cut.buckets));
    const int64_t stride = payload == Payload::kSample
                               ? sample_stride(element_count(dims_of(description.attr("shape"))))
                               : static_cast<int64_t>(payload == Payload::kWhole);
    if (own.shard && description.attr("shard").is_none()) {
      const nb::object declared = description.attr("as_part")(
          tuple_of(own.view.layout.shape), tuple_of(own.view.layout.strides),
          tuple_of(own.shard->whole_shape), tuple_of(own.shard->offset));
      return ticket_in(call_back(queue_.attr("submit"), tensor, declared, stride));
    }
    return ticket_in(call_back(queue_.attr("submit"), tensor, description, stride));
  };
}

void TensorReader::collect(bool waits, const std::function<void(const Arrival&)>& take) {
  for (const nb::handle item : call_back(queue_.attr("collect"), waits)) {
    Arrival arrival{nb::cast<uint64_t>(item[0]), nb::cast<const Summary&>(item[1]), {}};
    if (!item[2].is_none()) arrival.elements = view_of_description(item[2]);
    take(arrival);
  }
}

TensorView TensorReader::fetch(nb::handle tensor) {
  host_copy_ = call_back(to_host_, tensor);
  return view_of_description(call_back(describe_, host_copy_));
}

uint64_t TensorReader::serial_of(nb::handle storage) {
  // A tensor that stands for its own storage has an address too, which is no storage's.
  if (shim_ == nullptr || is_tensor(storage)) return know(storage).serial;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return serial_of(reinterpret_cast<void*>(nb::cast<uintptr_t>(storage.attr("_cdata"))));
}

uint64_t TensorReader::serial_of(void* storage) {
  if (const auto known = held_.find(storage); known != held_.end()) return known->second;
  if (held_.size() >= most_held_) release_storages(true);
  shim_->hold_storage(storage);
  return held_[storage] = ++serials_;
}

void TensorReader::release_storages(bool only_freed) {
  constexpr size_t kFewestBetweenSweeps = 6;
  std::erase_if(held_, [&](const auto& item) {
    const bool is_released = shim_->release_storage(item.first, only_freed);
    if (is_released && only_freed) recorder_.forget(item.second);
    return is_released;
  });
  most_held_ = held_.size() + std::max(held_.size() / 4, kFewestBetweenSweeps);
}

TensorReader::KnownStorage& TensorReader::know(nb::handle storage) {
  KnownStorage& known = storages_[storage.ptr()];
  if (known.weak && known.weak().is(storage)) return known;
  recorder_.forget(known.serial);
  return known = {nb::weakref(storage), ++serials_};
}

void TensorReader::sweep() {
  std::erase_if(storages_,
                [](const auto& item) { return !item.second.weak || item.second.weak().is_none(); });
  release_storages(true);
  host_copy_.reset();
}

}  // namespace numprobe
