// A result as one web page that needs nothing else.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "check/check.h"
#include "check/sensitivity.h"
#include "compare/any_comparison.h"
#include "judge/blame.h"
#include "monitor/health.h"
#include "nan/search.h"
#include "page/step_buckets.h"
#include "page/step_view.h"

namespace numprobe {

// What a page shows beyond the result. It is gathered while an analysis runs, in bounded memory.
struct PageParts {
  // The earliest culprit first; then steps without one.
  using Priority = std::tuple<bool, int64_t, int64_t, ValueId, int>;

  void add_comparison(const StepDiff& diff, const Assessment& assessment, const Blame& blame);
  // Has a comparison with these options add to it.
  void follow(RunCompareOptions& options) {
    options.observe = std::bind_front(&PageParts::add_comparison, this);
  }
  void add_monitored(const Observations& step);

  Reader reader{};  // For the results that need their run again.
  std::map<Priority, StepView> views{};
  std::string grid_title{};
  std::map<int, StepBuckets> grid{};  // By rank.
  std::map<std::pair<Quantity, std::string>, StepBuckets> curves{};
  bool lacks_curves = false;
};

std::string to_html(const AnyComparison& result, const PageParts& parts);
std::string to_html(const Health& result, const PageParts& parts);
// These read the run again, and throw Error if they cannot.
std::string to_html(const NanSearch& result, const PageParts& parts);
std::string to_html(const CheckReport& result, const PageParts& parts);
std::string to_html(const Sensitivity& result, const PageParts& parts);
std::string run_to_html(const Run& run, const Step* step);

std::string failure_html(std::string_view verdict, std::string_view message);

}  // namespace numprobe
