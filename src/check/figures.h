#pragma once

#include <array>
#include <string_view>

#include "check/case_result.h"

namespace numprobe {

// The detailed figures of a result. docs/checking.md defines them.
inline constexpr std::array<std::string_view, 17> kFigureTitles{
    "余弦相似度",       "最大绝对误差",       "双百指标",       "双千指标",       "双万指标",
    "二进制一致错误率", "误差均衡性",         "均方根误差",     "小值域错误占比", "相对误差最大值",
    "相对误差平均值",   "inf/nan错误率",      "相对误差错误率", "绝对误差错误率", "ULP误差最大值",
    "ULP误差平均值",    "ULP误差大于阈值占比"};

ResultFigures figures_of(const TensorView& result, const TensorView& reference);

}  // namespace numprobe
