// Where the commands' results go.
#pragma once

#include <cstdio>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/text.h"

namespace numprobe {

inline void print(const std::string& text) { std::fwrite(text.data(), 1, text.size(), stdout); }

inline void print_caveats(const std::vector<std::string>& caveats) {
  for (const std::string& caveat : caveats) {
    std::fprintf(stderr, "numprobe: %s\n", printable(caveat).c_str());
  }
}

// To standard output for "-".
inline void write_json(const std::string& path, const std::string& json) {
  path == "-" ? print(json) : write_output(path, json);
}

}  // namespace numprobe
