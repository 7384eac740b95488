// What passes between the engine, which knows no PyTorch, and the shim that is compiled against the
// user's. Only plain structs and function pointers cross, so the two may have any C++ library.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>

namespace numprobe::observer {

enum class Place : uint8_t {
  kOther,  // Only the bridge in Python can describe it: a subclass, a sparse or a lazy tensor.
  kHost,
  kDevice,
};

struct Tensor {
  const void* handle;  // For Shim::to_python.
  Place place;
  uint8_t dtype;    // PyTorch's number for it.
  uint16_t device;  // Its type and index.
  size_t rank;
  const int64_t* shape;
  const int64_t* strides;
  const void* data;
  void* storage;
};

// An argument or a result. What it points to lasts until the sink returns.
struct Item {
  enum class Kind : uint8_t { kTensor, kBool, kInteger, kNumber, kIntegers, kSetting, kObject };

  Kind kind;
  uint32_t index;  // From 1 on if it is one of a list, else 0.
  int64_t integer;
  double number;
  const void* items;  // The integers, the text of a setting, or a Python object.
  size_t count;
  Tensor tensor;
};

using Sink = void (*)(void* context, const Item* item);

// The backward node that a thread is running.
struct Node {
  const void* handle;  // Null if there is none.
  int64_t sequence;
  const void* leaf;  // A handle of the tensor whose gradient it accumulates, if it does.
  bool is_custom;
};

struct Call {
  const void* definition;  // From Engine::define.
  void* state;             // The engine's, from the beginning to the end. Null if it wants no end.
  Node node;
  int64_t sequence;  // At the end: that of the node that was made for the call, or the last before.
  bool grad_enabled;
  bool failed;
};

// All functions are called with the interpreter lock, and none throws.
struct Engine {
  PyObject* owner;  // Keeps `self` alive.
  void* self;
  // Null for an operator that is not recorded. Unless it `is_known`, it is to be asked for again.
  const void* (*define)(void* self, const char* name, const char* overload, bool* rearranges,
                        bool* is_collective, bool* is_known);
  void (*begin)(void* self, Call* call);
  void (*end)(void* self, Call* call);
};

inline constexpr int kResults = -1;

// All need the interpreter lock. Those that return a bool or a pointer give false or null on
// failure.
struct Shim {
  // Only one engine at a time.
  bool (*attach)(const Engine* engine);
  void (*detach)();
  // These concern the calling thread. PyTorch takes `join` along to its backward threads.
  void (*join)(bool joins);
  bool (*has_joined)();
  void (*mute)(bool mutes);

  // Gives the argument at `position`, or kResults, as a dispatch mode would get it.
  bool (*read)(Call* call, int position, Sink sink, void* context);
  // The same as one Python object: a new reference.
  PyObject* (*read_object)(Call* call, int position);
  PyObject* (*to_python)(const void* tensor);
  void (*describe)(PyObject* tensor, Tensor* description);
  const char* (*dtype_name)(uint8_t dtype);
  const char* (*node_name)(const void* node);  // Valid until the next call.

  // While a storage is held its memory can be freed, but no other gets its address.
  void (*hold_storage)(void* storage);
  bool (*release_storage)(void* storage, bool only_if_freed);
};

}  // namespace numprobe::observer
