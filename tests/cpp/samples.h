// Seeded data and scratch folders for tests.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "tensor/layout.h"

namespace numprobe {

inline std::mt19937_64 seeded(uint64_t seed) { return std::mt19937_64(seed); }

inline std::vector<float> normal_floats(size_t count, uint64_t seed, float deviation = 1) {
  std::mt19937_64 random = seeded(seed);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

template <typename T>
TensorView view_of(const std::vector<T>& values, DType dtype = DType::kFloat32) {
  return {values.data(), dtype, Layout::row_major({static_cast<int64_t>(values.size())})};
}

class ScratchFolder {
 public:
  ScratchFolder() {
    std::string name = testing::TempDir() + "numprobe 测试 XXXXXX";
    path_ = mkdtemp(name.data());
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace numprobe
