// A dump's arguments and results as numprobe's tensors and scalars.
#pragma once

#include "import/msprobe/dump_file.h"
#include "import/step_builder.h"
#include "import/unread.h"
#include "kernels/workers.h"

namespace numprobe {

class LeafReader {
 public:
  LeafReader(const MsprobeDump& dump, Workers& workers, Unread& unread)
      : dump_(dump), workers_(workers), unread_(unread) {}

  // From its file if it has one that can be read, and else from its statistics.
  ImportedTensor read(const DumpLeaf& leaf);

 private:
  const MsprobeDump& dump_;
  Workers& workers_;
  Unread& unread_;
};

Scalar scalar_of(const DumpLeaf& leaf);

}  // namespace numprobe
