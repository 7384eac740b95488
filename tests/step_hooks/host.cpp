// Loads the step hooks as MindSpore does, with libstdc++'s old ABI, and runs graphs through them:
//   host LIBRARY [STEP KERNELS]...   where KERNELS are separated by commas.
#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <map>
#include <sstream>
#include <string>
#include <vector>

using Extensions = std::map<uint32_t, void*>;

// NOLINTNEXTLINE(bugprone-exception-escape): an exception fails the test, as it should.
int main(int argc, char** argv) {
  void* library = dlopen(argv[1], RTLD_LAZY | RTLD_LOCAL);
  const auto begin = reinterpret_cast<void (*)(uint32_t, int32_t, Extensions)>(
      dlsym(library, "MS_DbgOnStepBegin"));
  const auto end = reinterpret_cast<void (*)(Extensions&)>(dlsym(library, "MS_DbgOnStepEnd"));
  if (library == nullptr || begin == nullptr || end == nullptr) {
    std::fputs("cannot load the hooks\n", stderr);
    return 1;
  }
  for (int i = 2; i + 1 < argc; i += 2) {
    std::vector<std::string> kernels;
    std::istringstream list(argv[i + 1]);
    for (std::string kernel; std::getline(list, kernel, ',');) kernels.push_back(kernel);
    bool is_kernel_by_kernel = true;
    Extensions extensions;
    if (!kernels.empty()) extensions = {{0, &kernels}, {1, &is_kernel_by_kernel}};
    begin(3, std::stoi(argv[i]), extensions);
    end(extensions);
  }
  return 0;
}
