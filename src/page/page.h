// A result as one web page that needs nothing else.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "analysis/blame/ruling.h"
#include "analysis/nan/search.h"
#include "analysis/sensitivity.h"
#include "monitor/health.h"
#include "page/scene.h"
#include "page/step_buckets.h"
#include "replay/check.h"

namespace numprobe {

// What a page shows beyond the result. It is gathered while an analysis runs, in bounded memory.
struct PageParts {
  // The earliest culprit first; then steps without one.
  using Priority = std::tuple<bool, int64_t, int64_t, ValueId, int>;

  void add_comparison(const Evidence& evidence, const Charges& charges, const Ruling& ruling);
  // Has a comparison with these options add to it.
  void follow(CompareOptions& options) {
    options.observe = std::bind_front(&PageParts::add_comparison, this);
  }
  void add_monitored(const Observations& step);

  std::map<Priority, Scene> scenes;
  std::string grid_title;
  std::map<int, StepBuckets> grid;  // By rank.
  std::map<std::pair<Quantity, std::string>, StepBuckets> curves;
  bool lacks_curves = false;
};

std::string to_html(const Comparison& result, const PageParts& parts);
std::string to_html(const Health& result, const PageParts& parts);
// These read the run again, and throw Error if they cannot.
std::string to_html(const NanSearch& result, const PageParts& parts);
std::string to_html(const CheckReport& result, const PageParts& parts);
std::string to_html(const Sensitivity& result, const PageParts& parts);
std::string run_to_html(const Run& run, const Step* step);

std::string failure_html(std::string_view verdict, std::string_view message);

}  // namespace numprobe
