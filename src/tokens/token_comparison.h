// Two runs compared token by token, whatever their batches. Both must have recorded rows.
#pragma once

#include "graph/reader.h"
#include "match/packing.h"
#include "result/comparison.h"
#include "tokens/token_finding.h"

namespace numprobe {

// What a report shows.
struct TokenReport {
  struct OutputError {
    TokenPlace token;
    int64_t step = 0;
    float error = 0;        // Relative.
    float per_element = 0;  // The root mean square of the differences.
  };
  // Modules against tokens, where the culprit is, or else for the first weights.
  struct Map {
    std::vector<std::string> modules;
    std::vector<TokenPlace> columns;         // The first token of each.
    std::vector<std::vector<float>> errors;  // By module. Negative where nothing was compared.
  };

  // The runs do not have the same tokens in the same places, so their calls do not correspond.
  bool regroups = false;
  int64_t sequences = 0;
  int64_t tokens = 0;
  int64_t decoded = 0;
  int64_t padding = 0;
  int64_t boundaries = 0;
  int64_t flips = 0;
  std::vector<TokenPlace> parted;
  std::optional<bool> affects_prefill;  // Set if there is a culprit.
  std::vector<OutputError> outputs;     // Of the models, in the golden run's order.
  Map map;
  double nearest_to_limit = 0;
};

struct TokenComparison {
  TokenReport report;
  bool covers_all_steps =
      false;  // The weights never change, so it does not matter where steps end.
  std::optional<TokenFinding> culprit;
  // Why the runs cannot pass, and what would settle it; empty if they can.
  std::string doubt;
  std::string remedy;
  std::vector<std::string> notes;
  double level = 0;   // The typical error of the models' outputs.
  ModuleNames names;  // With the pairs that were found.
  std::vector<Packing> packings;
};

// Nothing if either run has no rows, or if their models take no tokens and do not align.
std::optional<TokenComparison> compare_tokens(const Run& golden, const Run& target,
                                              const CompareOptions& options, const Reader& reader);

}  // namespace numprobe
