// Named tensors in mapped files, whatever their format and however they are cut into parts.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tensor/layout.h"

namespace numprobe {

struct TensorPart {
  TensorView view;
  Dims offset;  // In the whole.
};

struct NamedTensor {
  std::string name;
  Dims shape;
  std::vector<TensorPart> parts;  // At least one.

  static NamedTensor whole(std::string name, const TensorView& view) {
    return {std::move(name), view.layout.shape, {{view, Dims(view.layout.shape.size())}}};
  }
  [[nodiscard]] DType dtype() const { return parts.front().view.dtype; }
};

struct Checkpoint {
  std::vector<NamedTensor> tensors;
  std::vector<std::string> unread;  // A sentence for each tensor that could not be read.
  std::vector<std::string> notes;
  std::vector<std::shared_ptr<const void>> owners;
};

// These add a file's tensors, which point into `bytes`. They throw Error, without the file's name.
void add_safetensors(std::span<const std::byte> bytes, Checkpoint& checkpoint);
void add_mindspore_tensors(std::span<const std::byte> bytes, Checkpoint& checkpoint);
void add_torch_tensors(std::span<const std::byte> bytes, Checkpoint& checkpoint);

// One file in any of those formats. Throws Error.
void add_checkpoint_file(const std::filesystem::path& path, Checkpoint& checkpoint);

// Whether a trainer keeps the weights under this key.
bool names_model(std::string_view key);

// The ".metadata" of a checkpoint of torch.distributed.checkpoint, if `path` is or points to one.
std::filesystem::path distributed_metadata(const std::filesystem::path& path);
// Throws Error.
void add_distributed_tensors(const std::filesystem::path& metadata, Checkpoint& checkpoint);

// The folder that Megatron's latest_checkpointed_iteration.txt names, or else `path`.
std::filesystem::path latest_iteration(const std::filesystem::path& path);
// The folder of an iteration with mp_rank_* in it, if `path` is or points to one.
std::filesystem::path megatron_iteration(const std::filesystem::path& path);
Checkpoint open_megatron(const std::filesystem::path& iteration);

bool is_checkpoint(const std::filesystem::path& path);
// A file, an index of shards, or a folder. Throws Error.
Checkpoint open_checkpoint(const std::filesystem::path& path);

}  // namespace numprobe
