#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstdint>
#include <memory_resource>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "bindings/dlpack_exchange.h"
#include "observer/interface.h"
#include "record/operand.h"
#include "record/recorder.h"

namespace numprobe {

// Turns a framework's tensors into operands. `bridge` is the adapter's TensorBridge
// (python/numprobe/adapter.py). Plain host tensors take no Python code; others ask the bridge.
class TensorReader final : private DeviceQueue {
 public:
  TensorReader(nanobind::handle bridge, Recorder& recorder);
  TensorReader(const TensorReader&) = delete;
  TensorReader& operator=(const TensorReader&) = delete;
  ~TensorReader() override { release_storages(false); }

  // From now on the shim describes plain tensors, and storages are known by their own addresses.
  void use_shim(const observer::Shim* shim) { shim_ = shim; }

  [[nodiscard]] bool is_tensor(nanobind::handle object) const;

  // The operand is valid while `tensor` lives. An operator has just filled one that `is_fresh`, so
  // its memory is surely there.
  Operand read(nanobind::handle tensor, bool is_fresh = false);

  // The operand is valid while `tensor` and what is added to `objects` live.
  void read(const observer::Tensor& tensor, std::vector<nanobind::object>& objects,
            Operand& operand);

  // Drops what it knows of freed storages, and the last host copy.
  void sweep();

 private:
  struct KnownStorage {
    nanobind::object weak;
    uint64_t serial = 0;
    uintptr_t begin = 0;  // Where its memory was last seen.
    uintptr_t end = 0;
  };

  void collect(bool waits, const std::function<void(const Arrival&)>& take) override;
  std::optional<Operand> read_plain(nanobind::handle tensor, bool is_fresh);
  Operand read_described(nanobind::handle tensor);
  TensorView fetch(nanobind::handle tensor);
  void check_limits(Operand& operand);
  template <typename Object>
  void read_through_shim(const observer::Tensor& tensor, const Object& object, Operand& operand);
  bool read_direct(const observer::Tensor& tensor, Operand& operand);
  void place_on_device(Operand& operand, nanobind::handle tensor, nanobind::object description);
  uint64_t serial_of(nanobind::handle storage);
  uint64_t serial_of(void* storage);
  void release_storages(bool only_freed);
  KnownStorage& know(nanobind::handle storage);

  Recorder& recorder_;
  nanobind::object tensor_type_;
  nanobind::tuple plain_types_;
  bool reads_host_in_place_ = false;
  nanobind::object description_type_;
  nanobind::object storage_of_;
  nanobind::object storage_address_;
  nanobind::object storage_bytes_;
  nanobind::object is_lazy_;
  nanobind::object describe_;
  nanobind::object to_host_;
  nanobind::object queue_;  // A DeviceQueue (python/numprobe/adapter.py), or None.
  std::optional<DlpackExchange> exchange_;
  // By the address of the storage's Python object, which the weak reference proves to be the same.
  std::unordered_map<PyObject*, KnownStorage> storages_;
  const observer::Shim* shim_ = nullptr;
  std::pmr::unsynchronized_pool_resource pool_;
  std::pmr::unordered_map<void*, uint64_t> held_{
      &pool_};  // The serials of the storages that the shim holds.
  size_t most_held_ = 0;
  std::array<std::optional<DType>, 256> dtypes_;  // By PyTorch's number.
  // The pairs of a device and a dtype that the bridge has sent to its queue.
  std::set<std::pair<uint16_t, uint8_t>> queued_;
  uint64_t serials_ = 0;
  nanobind::object host_copy_;
};

// The view in a TensorDescription.
TensorView view_of_description(nanobind::handle description);
std::optional<Shard> shard_of_description(nanobind::handle description, const TensorView& view);

}  // namespace numprobe
