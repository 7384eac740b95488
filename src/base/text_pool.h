#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>

namespace numprobe {

// Keeps one copy of each text, numbered from 1; the empty text is 0. Views stay valid.
class TextPool {
 public:
  struct Entry {
    std::string_view text;
    uint32_t id;
    bool is_new;
  };

  Entry add(std::string_view text) {
    if (text.empty()) return {"", 0, false};
    // Callers mostly pass the same few views again, and hashing them is what costs.
    Entry& recent = recent_[(reinterpret_cast<uintptr_t>(text.data()) >> 4) % recent_.size()];
    if ((recent.text.data() == text.data() && recent.text.size() == text.size()) ||
        recent.text == text)
      return recent;
    if (const auto known = ids_.find(text); known != ids_.end()) {
      return recent = {known->first, known->second, false};
    }
    const std::string_view kept = texts_.emplace_back(text);
    const auto id = static_cast<uint32_t>(texts_.size());
    ids_.emplace(kept, id);
    return {kept, id, true};
  }

  std::string_view keep(std::string_view text) { return add(text).text; }

 private:
  std::array<Entry, 509> recent_{};
  std::deque<std::string> texts_;
  std::unordered_map<std::string_view, uint32_t> ids_;
};

}  // namespace numprobe
