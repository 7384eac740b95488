// A dump's arguments and results as numprobe's tensors and scalars.
#pragma once

#include <string>
#include <unordered_map>

#include "base/workers.h"
#include "import/step_builder.h"
#include "import/unread.h"
#include "msprobe/dump/dump_file.h"

namespace numprobe {

// By path, the tensor files that need not be read again.
using SummarisedFiles = std::unordered_map<std::string, ImportedTensor>;

struct LeafReader {
  const MsprobeDump& dump;
  const SummarisedFiles& summarised;
  Workers& workers;
  Unread& unread;

  // From its file if it has one that can be read, and else from its statistics.
  [[nodiscard]] ImportedTensor read(const DumpLeaf& leaf) const;
};

ImportedTensor imported(const TensorView& tensor, Workers& workers);

Scalar scalar_of(const DumpLeaf& leaf);

}  // namespace numprobe
