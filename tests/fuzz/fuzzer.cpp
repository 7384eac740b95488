// libFuzzer's entry. NUMPROBE_PARSER chooses the target.
#include <cstdlib>

#include "parsers.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace numprobe::fuzz;
  static const Parser kParser = parsers().at(std::getenv("NUMPROBE_PARSER"));
  feed(kParser, {reinterpret_cast<const char*>(data), size});
  return 0;
}
