#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <thread>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "record/recorder.h"

namespace numprobe {

// Interns the calling thread's Python stack. The adapter's TensorBridge says what a code object is
// to the recording (FrameRole in python/numprobe/adapter.py).
class StackReader {
 public:
  StackReader(nanobind::handle bridge, Recorder& recorder);

  StackId read();

  // Whether the last read() went through a compiler.
  [[nodiscard]] bool was_compiling() const { return was_compiling_; }

  // Where the node came from, if the last read() went through the code of a graph.
  [[nodiscard]] const NodeOrigin* origin() const { return origin_; }

  // Like read(), for a call whose caller stays where it is until release(). Walks from inside the
  // call stop there, so their cost does not grow with the depth of the model.
  StackId read_and_anchor();
  void release();

  // A stack of one frame, for work that ran outside the interpreter.
  StackId frame_at(nanobind::handle code, int line);
  // The same from a list of SourceFrames, the outermost first.
  StackId frames_below(StackId caller, nanobind::handle frames);

 private:
  enum class Role : uint8_t { kUser, kFramework, kHidden, kBoundary, kCompiler, kGraph };

  struct Code {
    nanobind::object object;  // Held so that its address stays its own.
    Role role;
  };

  struct Site {
    StackId caller;
    int instruction;
    PyObject* code;

    bool operator==(const Site&) const = default;
  };

  struct SiteHash {
    size_t operator()(const Site& site) const;
  };

  struct Walked {
    Site site;
    bool in_framework;
    bool is_graph = false;
  };

  struct Anchor {
    std::thread::id thread;
    PyObject* frame;
    StackId stack;
  };

  Role role_of(nanobind::handle code);
  StackId intern(const Walked& frame);
  StackId add(const Walked& frame, int line);
  StackId add_node(const Walked& frame, int line, StackId own);

  Recorder& recorder_;
  nanobind::object frame_role_;
  nanobind::object source_line_;
  nanobind::object bridge_;
  TextPool texts_;
  std::unordered_map<StackId, NodeOrigin> origins_;
  std::map<std::tuple<StackId, std::string, uint32_t>, StackId> source_frames_;
  const NodeOrigin* origin_ = nullptr;
  std::unordered_map<PyObject*, Code> codes_;
  std::unordered_map<Site, StackId, SiteHash> stacks_;
  // In front of the two maps, whose nodes are out of the cache after each operator.
  std::array<std::pair<PyObject*, Role>, 127> recent_roles_{};
  std::array<std::pair<Site, StackId>, 509> recent_stacks_{};
  std::vector<Walked> walked_;
  PyObject* innermost_ = nullptr;  // The first frame of the last walk that was not hidden.
  std::vector<Anchor> anchors_;
  bool was_compiling_ = false;
};

}  // namespace numprobe
