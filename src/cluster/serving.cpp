#include "cluster/cluster.h"
#include "trace/wire.h"

namespace numprobe {
namespace {

class Server {
 public:
  Server(const std::vector<std::filesystem::path>& paths, const RunCompareOptions& options)
      : paths_(paths), options_(options) {}

  std::string answer(Question question, std::string_view bytes) {
    using Numbers = std::vector<int64_t>;
    switch (question) {
      case Question::kDescribe: {
        const auto [run, extent] = from_wire<std::pair<size_t, Extent>>(bytes);
        return describe(run, extent);
      }
      case Question::kFetch: {
        const auto [run, rank, step] = from_wire<std::tuple<size_t, int, int64_t>>(bytes);
        return runs_[run].value().traces().at(rank).excerpt(step);
      }
      case Question::kTakeOn: {
        const auto [pairs, first_step] =
            from_wire<std::pair<std::vector<RankPair>, int64_t>>(bytes);
        if (!pairs.empty())
          comparer_.emplace(runs_[0].value(), runs_[1].value(), options_, pairs, first_step);
        return "";
      }
      case Question::kFeed: {
        FedErrors fed;
        if (comparer_) comparer_->feed(from_wire<int64_t>(bytes), fed);
        return to_wire(fed);
      }
      case Question::kJudge: {
        const auto [step, fed] = from_wire<std::pair<int64_t, FedErrors>>(bytes);
        TotalsByStep all;
        if (comparer_)
          comparer_->judge({&step, 1}, fed, [&](TotalsByStep&& some) { all.merge(some); });
        return to_wire(all);
      }
      default: {
        const auto [steps, ranks] = from_wire<std::pair<Numbers, Numbers>>(bytes);
        return to_wire(ranks.empty()
                           ? NanScans{}
                           : scan_for_nan(options_.reader, runs_[0].value(), steps, ranks));
      }
    }
  }

 private:
  std::string describe(size_t run, const Extent& extent) {
    std::vector<TraceOutline> outlines;
    if (traces_in(paths_.at(run)).empty()) return to_wire(outlines);
    const Trace& first = runs_[run].emplace(paths_[run], extent).first();
    for (const auto& [rank, trace] : runs_[run]->traces()) {
      outlines.push_back({trace.path(),
                          trace.process(),
                          {},
                          trace.steps(),
                          trace.caveats(),
                          trace.interruption()});
      for (const auto& [key, value] : trace.facts()) {
        if (&trace == &first || !key.starts_with(kSettingFact))
          outlines.back().facts.emplace(key, value);
      }
    }
    return to_wire(outlines);
  }

  const std::vector<std::filesystem::path>& paths_;
  const RunCompareOptions& options_;
  std::map<size_t, std::optional<Run>> runs_;
  std::optional<RankComparer> comparer_;
};

}  // namespace

void serve_cluster(const std::vector<std::filesystem::path>& paths,
                   const RunCompareOptions& options, const Transport& transport) {
  Server server(paths, options);
  while (const std::optional<std::string> message = transport.receive(0)) {
    std::string answer;
    try {
      answer = '+' + server.answer(from_wire<Question>(*message),
                                   std::string_view(*message).substr(sizeof(Question)));
    } catch (const Error& error) {
      answer = '-' + std::string(error.what());
    }
    transport.send(0, answer);
  }
}

}  // namespace numprobe
