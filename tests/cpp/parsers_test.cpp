#include <gtest/gtest.h>

#include <filesystem>
#include <random>

#include "../fuzz/parsers.h"

namespace numprobe::fuzz {
namespace {

// The seeds, each also with bytes changed at random, and what the fuzzers have found.
TEST(Parsers, ReadOrRefuseWhateverTheyGet) {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  for (const auto& [name, parser] : parsers()) {
    for (const auto& file :
         std::filesystem::directory_iterator(NUMPROBE_TEST_DATA "/fuzz/" + name)) {
      const std::string whole(text_of(map_input(file.path())));
      const bool is_seed = file.path().filename().string().starts_with("seed");
      EXPECT_TRUE(feed(parser, whole) || !is_seed) << file.path();
      for (int round = 0; is_seed && round < 100; ++round) {
        std::string changed = whole;
        changed[random() % changed.size()] = static_cast<char>(random());
        feed(parser, changed);
      }
    }
  }
}

}  // namespace
}  // namespace numprobe::fuzz
