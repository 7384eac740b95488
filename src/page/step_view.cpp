#include "page/step_view.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "base/text_pool.h"
#include "judge/explanation.h"
#include "page/page_json.h"
#include "page/tensor_picture.h"

namespace numprobe {
namespace {

using Integers = std::vector<int64_t>;

// A number that rises with the step is written as its distance from the one before, so that the
// layers of a model repeat each other and compress well.
class SideWriter {
 public:
  SideWriter(const Step& step, const std::vector<bool>& kept)
      : step_(step), is_used_(step.values.size()) {
    CallId previous = 0;
    for (CallId id = 1; id < step.call_end(); ++id) {
      if (kept[id]) add_call(id, std::exchange(previous, id));
    }
    for (ValueId id = 1, last = 0; id < step.values.size(); ++id) {
      if (is_used_[id]) add_value(id, std::exchange(last, id));
    }
  }

  [[nodiscard]] std::string json() const {
    return fmt::format(R"({{"texts":{},"frames":{},"calls":{},"values":{},"figures":{}}})",
                       json_list(texts_), json_list(frames_), json_list(calls_), json_list(values_),
                       json_numbers(figures_, 5));
  }

 private:
  int64_t text(std::string_view words) {
    const TextPool::Entry entry = pool_.add(words);
    if (entry.is_new) texts_.push_back(json_string(words));
    return entry.id;
  }

  // Leaves the framework's own frames out.
  int64_t stack(StackId id) {
    std::vector<StackId> fresh;
    for (; id != 0 && !stacks_.contains(id); id = step_.frames[id].caller) fresh.push_back(id);
    int64_t known = stacks_[id];
    for (; !fresh.empty(); fresh.pop_back()) {
      if (const Frame& frame = step_.frames[fresh.back()]; !frame.in_framework) {
        frames_.insert(frames_.end(), {known, text(frame.file), frame.line, text(frame.function),
                                       text(frame.code)});
        known = std::ssize(frames_) / 5;
      }
      stacks_[fresh.back()] = known;
    }
    return known;
  }

  void add_call(CallId id, CallId previous) {
    const Call& call = step_.calls[id];
    const Frame* source = step_.source_of(id);
    const auto back_to = [&](CallId other) { return other == 0 ? 0 : int64_t{id} - other; };
    calls_.insert(
        calls_.end(),
        {id - previous, back_to(call.parent), back_to(call.forward), text(to_string(call.kind)),
         text(to_string(call.phase)), text(call.name), text(call.module),
         stack(source != nullptr ? static_cast<StackId>(source - step_.frames.data()) : 0)});
    for (const std::vector<Slot>* slots : {&call.inputs, &call.outputs}) {
      calls_.push_back(std::ssize(*slots));
      for (const Slot& slot : *slots) {
        calls_.push_back(text(slot_label(slot)));
        // A scalar's text, or 0 and then the tensor.
        calls_.push_back(slot.value == 0 ? 1 + text(to_string(slot.scalar).substr(0, 200)) : 0);
        if (slot.value == 0) continue;
        calls_.push_back(int64_t{slot.value} - std::exchange(last_value_, slot.value));
        is_used_[slot.value] = true;
      }
    }
  }

  void add_value(ValueId id, ValueId previous) {
    const Value& value = step_.values[id];
    const Summary* summary = step_.statistics_of(id);
    const ValueId source = value.base != 0          ? value.base
                           : value.parents->empty() ? id
                                                    : value.parents->front();
    values_.insert(
        values_.end(),
        {id - previous, id - source,
         text(fmt::format("{} {}", info(value.dtype).name, to_string(Scalar(value.shape())))),
         summary != nullptr ? summary->nans : -1,
         summary != nullptr ? summary->positive_infs + summary->negative_infs : 0});
    if (summary != nullptr)
      figures_.insert(figures_.end(),
                      {summary->min, summary->max, summary->mean, Magnitude::of(step_, id).norm});
  }

  const Step& step_;
  TextPool pool_;
  std::vector<std::string> texts_{"\"\""};
  std::map<StackId, int64_t> stacks_;
  std::vector<bool> is_used_;
  ValueId last_value_ = 0;
  Integers frames_;
  Integers calls_;
  Integers values_;
  std::vector<double> figures_;
};

// The calls from the nearest to a suspect to the furthest; without one, in their order.
std::vector<CallId> by_nearness(const std::vector<CallStatus>& statuses) {
  const auto end = static_cast<CallId>(statuses.size());
  std::vector<CallId> distance(end, end);
  for (CallId id = 1; id < end; ++id)
    distance[id] = statuses[id] == CallStatus::kGuilty ? 0 : distance[id - 1] + 1;
  for (CallId id = end - 1; id-- > 1;) distance[id] = std::min(distance[id], distance[id + 1] + 1);
  std::vector<CallId> order;
  for (CallId id = 1; id < end; ++id) order.push_back(id);
  std::ranges::stable_sort(order, {}, [&](CallId id) { return distance[id]; });
  return order;
}

void keep_with_parents(const Step& step, CallId id, std::vector<bool>& kept) {
  for (; id != 0 && !kept[id]; id = step.calls[id].parent) kept[id] = true;
}

std::vector<bool> calls_to_keep(const Step& step, const std::vector<CallId>& order) {
  constexpr size_t kSurroundings = 50'000;
  std::vector<bool> kept(step.calls.size());
  for (size_t i = 0; i < (order.size() > kMostPageCalls ? kSurroundings : order.size()); ++i)
    keep_with_parents(step, order[i], kept);
  return kept;
}

// Reading tensors is slow, so only those near a suspect get pictures.
template <typename Draw>
std::string pictures_of(const std::vector<CallId>& order, const Draw& draw) {
  constexpr size_t kMostPictures = 150;
  constexpr int64_t kMostElementsRead = 100'000'000;
  std::vector<std::string> members;
  int64_t elements = 0;
  for (const CallId id : order) {
    if (members.size() >= kMostPictures || elements > kMostElementsRead) break;
    if (const std::string picture = draw(id, elements); !picture.empty())
      members.push_back(fmt::format("\"{}\":{}", id, picture));
  }
  return fmt::format("{{{}}}", fmt::join(members, ","));
}

StepView assemble(const Step& step, const std::vector<bool>& kept,
                  const std::vector<CallStatus>& statuses, const std::string& members) {
  Integers shown;
  for (CallId id = 1; id < step.call_end(); ++id) {
    if (kept[id]) shown.push_back(static_cast<int64_t>(statuses[id]));
  }
  return {step.number, step.rank, shown.size(),
          fmt::format(R"({{"step":{},"rank":{},"leftOut":{},"statuses":{},"target":{},{}}})",
                      step.number, step.rank, step.calls.size() - 1 - shown.size(),
                      json_list(shown), SideWriter(step, kept).json(), members)};
}

// For each target call, the link of its result that is nearest to its limit.
std::vector<const Link*> links_by_call(const StepDiff& diff, const Assessment& assessment) {
  const Step& step = diff.sides.target;
  const auto share_of_limit = [&](const Link* link) {
    const double limit = assessment.judged[static_cast<size_t>(link - diff.links().data())].limit;
    return limit > 0 ? link->measure.error() / limit : link->measure.relative();
  };
  std::vector<const Link*> links(step.calls.size());
  for (CallId id = 1; id < step.call_end(); ++id) {
    for (const Slot* output : tensors_in(step.calls[id].outputs)) {
      const Link* link = diff.nearest_link(output->value);
      if (link != nullptr &&
          (links[id] == nullptr || share_of_limit(link) > share_of_limit(links[id])))
        links[id] = link;
    }
  }
  return links;
}

}  // namespace

StepView view_of_step(const StepDiff& diff, const Assessment& assessment, const Blame& blame) {
  const auto& [golden, target] = diff.sides;
  std::vector<const Link*> links = links_by_call(diff, assessment);
  std::vector<CallStatus> statuses(target.calls.size());
  for (CallId id = 1; id < target.call_end(); ++id) {
    const Call& call = target.calls[id];
    if (const Link* link = links[id]) {
      statuses[id] = link->measure.error() == 0        ? CallStatus::kClean
                     : blame.downstream[link->target]  ? CallStatus::kVictim
                     : blame.unexplained[link->target] ? CallStatus::kUnexplained
                                                       : CallStatus::kClean;
    } else if (!call.has(kView) && !call.has(kAllocates) && !tensors_in(call.outputs).empty()) {
      statuses[id] = CallStatus::kNotCompared;
    }
  }
  std::vector<std::string> blamed;
  for (const Blame::Culprit& culprit : blame.culprits) {
    const Finding finding = explain(diff, culprit);
    const CallId id = finding.place.call;
    if (id == 0 || id >= target.call_end()) continue;
    statuses[id] = CallStatus::kGuilty;
    if (culprit.suspect->link != nullptr) links[id] = culprit.suspect->link;
    blamed.push_back(fmt::format("[{},{},{}]", id, json_string(to_string(finding.cause)),
                                 json_string(finding.reason)));
  }
  const std::vector<CallId> order = by_nearness(statuses);
  const std::vector<bool> kept = calls_to_keep(target, order);
  const bool is_whole = std::max(order.size(), golden.calls.size()) <= kMostPageCalls;
  std::vector<bool> golden_kept(golden.calls.size(), is_whole);
  Integers partners;
  std::vector<double> errors;
  for (CallId id = 1; id < target.call_end(); ++id) {
    if (!kept[id]) continue;
    const CallId partner = diff.pairing.golden_of[id];
    keep_with_parents(golden, partner, golden_kept);
    partners.insert(partners.end(),
                    {partner != 0 ? 1 : 0, partner != 0 ? int64_t{partner} - id : 0});
    if (const Link* link = links[id]) {
      const Assessment::Judged judged =
          assessment.judged[static_cast<size_t>(link - diff.links().data())];
      errors.insert(
          errors.end(),
          {link->measure.specials_differ ? NAN : link->measure.relative(), judged.error_in,
           link->call == id && link->measure.scale > 0 ? judged.limit / link->measure.scale : 0});
    } else {
      errors.push_back(-1);
    }
  }
  const std::string pictures = pictures_of(order, [&](CallId id, int64_t& elements) {
    const Link* link = links[id];
    if (link == nullptr || !link->measure.exact || link->measure.error() == 0) return std::string();
    elements += element_count(target.values[link->target].shape());
    return picture_of(golden.content_of(link->golden), target, link->target, id);
  });
  return assemble(target, kept, statuses,
                  fmt::format(R"("golden":{},"partners":{},"errors":{},"blamed":{},"pictures":{})",
                              SideWriter(golden, golden_kept).json(), json_list(partners),
                              json_numbers(errors, 2), json_list(blamed), pictures));
}

StepView view_of_step(const Step& step, const std::vector<CallStatus>& statuses) {
  const std::vector<CallId> order = by_nearness(statuses);
  const std::string pictures = pictures_of(order, [&](CallId id, int64_t& elements) {
    const std::vector<const Slot*> outputs = tensors_in(step.calls[id].outputs);
    if (outputs.empty() || step.content_of(outputs[0]->value).data == nullptr) return std::string();
    elements += element_count(step.values[outputs[0]->value].shape());
    return picture_of({}, step, outputs[0]->value, id);
  });
  return assemble(step, calls_to_keep(step, order), statuses, R"("pictures":)" + pictures);
}

}  // namespace numprobe
