#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "record/options.h"
#include "trace/call.h"
#include "trace/name_patterns.h"

namespace numprobe {

// The stretch from the beginning of one call to the end of another. A name may end in "#N" to mean
// only the Nth such call of a step, from 0.
class CallWindow {
 public:
  explicit CallWindow(const std::vector<std::string>& between);

  // Tells the window that a call begins. Returns whether close() is due at that call's end.
  bool enter(const Call& call);
  void close() { open_ = false; }
  void next_step();

  [[nodiscard]] bool is_open() const { return open_ || bounds_.empty(); }
  [[nodiscard]] std::vector<std::string> unused() const;

 private:
  struct Bound {
    std::string text;
    std::string pattern;
    std::optional<int64_t> occurrence;
    int64_t seen = 0;
    bool used = false;

    bool hit_by(const Call& call);
  };

  std::vector<Bound> bounds_;
  bool open_ = false;
};

// Decides, for all frameworks, which calls are recorded and which keep their tensors.
class Selection {
 public:
  explicit Selection(const RecordOptions& options);

  bool records(const Call& call, std::string_view alias);
  bool keeps_tensors(const Call& call, std::string_view alias);

  // The dimension along which the user declared `name` to be split over the ranks.
  std::optional<Split> split_of(std::string_view name);

  CallWindow& window() { return window_; }

  // Patterns that have matched nothing, which are probably misspelt.
  [[nodiscard]] std::vector<std::string> unused() const;

 private:
  std::vector<Phase> phases_;
  bool is_for_follow_;
  NamePatterns include_;
  NamePatterns exclude_;
  NamePatterns tensors_;
  CallWindow window_;
  std::vector<RecordOptions::Sharding> sharding_;
  std::vector<bool> sharding_used_;
};

}  // namespace numprobe
