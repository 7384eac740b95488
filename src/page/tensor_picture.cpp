#include "page/tensor_picture.h"

#include <algorithm>
#include <array>
#include <map>

#include "kernels/row_major_reader.h"
#include "page/page_json.h"

namespace numprobe {
namespace {

constexpr int64_t kPictureRows = 48;
constexpr int64_t kPictureColumns = 96;
constexpr int64_t kAxisBins = 128;
constexpr size_t kHistogramBins = 40;
constexpr size_t kWorstElements = 8;

// A guess from the usual layouts. The page shows each axis's number and size beside it.
std::vector<std::string_view> axis_names(size_t dims, const Call& call) {
  const auto is_named = [&](std::string_view part) {
    return lowercase(call.name).find(part) != std::string::npos;
  };
  if (concerns_parameter(call.kind) || dims > 4)
    return std::vector<std::string_view>(dims, "index");
  if (dims == 4 && (is_named("conv") || is_named("pool") || is_named("norm") || is_named("relu")))
    return {"sample", "channel", "row", "column"};
  if (dims == 4) return {"sample", "head", "token", "channel"};
  constexpr std::array<std::string_view, 3> kUsual{"sample", "token", "channel"};
  return {kUsual.end() - dims, kUsual.end()};
}

class Picture {
 public:
  Picture(const Dims& shape, const Summary& summary)
      : shape_(shape),
        count_(element_count(shape)),
        rows_(std::min(count_ / shape.back(), kPictureRows)),
        columns_(std::min(shape.back(), kPictureColumns)),
        low_(summary.min),
        high_(summary.max),
        heat_(static_cast<size_t>(rows_ * columns_)),
        index_(shape.size()) {
    for (const int64_t size : shape)
      axes_.emplace_back(static_cast<size_t>(std::min(size, kAxisBins)));
  }

  void add(double golden, double target) {
    const bool is_same = golden == target || (std::isnan(golden) && std::isnan(target));
    const double error = is_same                       ? 0
                         : std::isnan(target - golden) ? HUGE_VAL
                                                       : std::abs(target - golden);
    const int64_t row = position_ / shape_.back() * rows_ / (count_ / shape_.back());
    double& cell =
        heat_[static_cast<size_t>(row * columns_ + index_.back() * columns_ / shape_.back())];
    cell = std::max(cell, error);
    for (size_t axis = 0; error > 0 && axis < axes_.size(); ++axis)
      axes_[axis][static_cast<size_t>(index_[axis] * std::ssize(axes_[axis]) / shape_[axis])] +=
          error * error;
    count_in(histograms_[0], golden);
    count_in(histograms_[1], target);
    if (error > 0 && std::isfinite(error)) ++by_power_[std::ilogb(error)];
    if (error > 0 && (worst_.size() < kWorstElements || error > worst_.begin()->first)) {
      worst_.emplace(error,
                     fmt::format(R"([{},"{:.7g}","{:.7g}"])", json_list(index_), golden, target));
      if (worst_.size() > kWorstElements) worst_.erase(worst_.begin());
    }
    ++position_;
    for (size_t axis = index_.size(); axis-- > 0;) {
      if (++index_[axis] < shape_[axis]) break;
      index_[axis] = 0;
    }
  }

  std::string json(const Call& call) {
    std::vector<std::string> axes;
    for (const std::string_view name : axis_names(shape_.size(), call)) {
      std::vector<double>& bins = axes_[axes.size()];
      for (double& bin : bins)
        bin = std::sqrt(bin * static_cast<double>(bins.size()) / static_cast<double>(count_));
      axes.push_back(fmt::format("[{},{}]", json_string(name), json_numbers(bins, 2)));
    }
    std::vector<std::string> worst;
    for (const auto& [error, element] : worst_) worst.insert(worst.begin(), element);
    std::vector<std::string> powers;
    powers.reserve(by_power_.size());
    for (const auto& [power, count] : by_power_)
      powers.push_back(fmt::format("[{},{}]", power, count));
    return fmt::format(
        R"({{"shape":{},"columns":{},"heat":{},"axes":{},"range":{},"histograms":[{},{}],"powers":{},"worst":{}}})",
        json_list(shape_), columns_, json_numbers(heat_, 1), json_list(axes),
        json_numbers({low_, high_}, 3), json_list(histograms_[0]), json_list(histograms_[1]),
        json_list(powers), json_list(worst));
  }

 private:
  using Histogram = std::array<int64_t, kHistogramBins>;

  void count_in(Histogram& histogram, double number) const {
    const double place = (number - low_) / (high_ - low_) * kHistogramBins;
    if (std::isfinite(place))
      ++histogram[static_cast<size_t>(std::clamp<double>(place, 0, kHistogramBins - 1))];
  }

  Dims shape_;
  int64_t count_;
  int64_t rows_;
  int64_t columns_;
  double low_;
  double high_;
  std::vector<double> heat_;
  std::vector<std::vector<double>> axes_;
  std::array<Histogram, 2> histograms_{};
  std::map<int, int64_t> by_power_;
  std::multimap<double, std::string> worst_;
  Dims index_;
  int64_t position_ = 0;
};

}  // namespace

std::string picture_of(const TensorView& golden, const Step& step, ValueId value, CallId call) {
  constexpr int64_t kStretch = 4096;
  const TensorView target = step.content_of(value);
  const Summary* summary = step.statistics_of(value);
  const Dims& shape = step.values[value].shape();
  const int64_t count = element_count(shape);
  if (target.data == nullptr || summary == nullptr || count < 2 || is_complex(target.dtype) ||
      is_complex(golden.dtype) ||
      (golden.data != nullptr && element_count(golden.layout.shape) != count))
    return "";
  Picture picture(shape, *summary);
  for (int64_t first = 0; first < count; first += kStretch) {
    const std::vector<double> theirs =
        read_numbers(target, first, std::min(kStretch, count - first));
    const std::vector<double> ours = golden.data != nullptr
                                         ? read_numbers(golden, first, std::ssize(theirs))
                                         : std::vector<double>(theirs.size());
    for (size_t i = 0; i < theirs.size(); ++i) picture.add(ours[i], theirs[i]);
  }
  return picture.json(step.calls[call]);
}

}  // namespace numprobe
