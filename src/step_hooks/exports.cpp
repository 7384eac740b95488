// What MindSpore calls around each run of a graph, if MS_HOOK_ENABLE is "on" and HOOK_TOOL_PATH
// names this library. MindSpore is built with libstdc++'s old ABI, and so is this file alone.
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "step_hooks/step_marks.h"

static_assert(_GLIBCXX_USE_CXX11_ABI == 0);

namespace {

using Extensions = std::map<uint32_t, void*>;

template <typename T>
const T* extension(const Extensions& extensions, uint32_t key) {
  const auto found = extensions.find(key);
  return found == extensions.end() ? nullptr : static_cast<const T*>(found->second);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): MindSpore chose the names.
extern "C" __attribute__((visibility("default"))) void MS_DbgOnStepBegin(uint32_t device,
                                                                         int32_t step,
                                                                         Extensions extensions) {
  std::vector<const char*> kernels;
  if (const auto* names = extension<std::vector<std::string>>(extensions, 0)) {
    for (const std::string& name : *names) kernels.push_back(name.c_str());
  }
  const bool* is_kernel_by_kernel = extension<bool>(extensions, 1);
  numprobe::mark_graph_begin(device, step, kernels,
                             is_kernel_by_kernel != nullptr && *is_kernel_by_kernel);
}

extern "C" __attribute__((visibility("default"))) void MS_DbgOnStepEnd(Extensions& /*extensions*/) {
  numprobe::mark_graph_end();
}
// NOLINTEND(readability-identifier-naming)
