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

class LeafReader {
 public:
  LeafReader(const MsprobeDump& dump, const SummarisedFiles& known, Workers& workers,
             Unread& unread)
      : dump_(dump), known_(known), workers_(workers), unread_(unread) {}

  // From its file if it has one that can be read, and else from its statistics.
  ImportedTensor read(const DumpLeaf& leaf);

 private:
  const MsprobeDump& dump_;
  const SummarisedFiles& known_;
  Workers& workers_;
  Unread& unread_;
};

ImportedTensor imported(const TensorView& tensor, Workers& workers);

Scalar scalar_of(const DumpLeaf& leaf);

}  // namespace numprobe
