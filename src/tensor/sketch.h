#pragma once

#include <array>
#include <cstddef>
#include <memory>

namespace numprobe {

inline constexpr size_t kSketchBuckets = 64;
using Sketch = std::array<double, kSketchBuckets>;

double length(const Sketch& sketch);
Sketch operator+(const Sketch& a, const Sketch& b);
Sketch operator-(const Sketch& a, const Sketch& b);

// A sketch as a summary holds it. Those of a very large step stay in the mapped trace, where they
// take no memory until they are read. A copy has its own numbers.
class HeldSketch {
 public:
  HeldSketch() = default;
  HeldSketch(const Sketch& sketch)
      : own_(std::make_unique<Sketch>(sketch)) {}  // NOLINT(*-explicit-*)
  HeldSketch(const HeldSketch& other) { *this = other; }
  HeldSketch(HeldSketch&&) = default;
  HeldSketch& operator=(const HeldSketch& other);
  HeldSketch& operator=(HeldSketch&&) = default;
  ~HeldSketch() = default;

  // `floats` are 64 float32 at any address, and must outlive it.
  static HeldSketch borrowing(const std::byte* floats) {
    HeldSketch sketch;
    sketch.floats_ = floats;
    return sketch;
  }

  operator Sketch() const;  // NOLINT(*-explicit-*)

 private:
  std::unique_ptr<Sketch> own_;
  const std::byte* floats_ = nullptr;  // With neither, it is all zeros.
};

}  // namespace numprobe
