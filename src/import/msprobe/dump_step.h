#pragma once

#include "import/msprobe/dump_file.h"
#include "import/step_builder.h"
#include "import/unread.h"
#include "kernels/workers.h"

namespace numprobe {

// Adds a dump's entries to a step: modules as modules, APIs as operators, and the backward of an
// API as unseen work, since its entry shows only the last of its autograd nodes.
void add_entries(const MsprobeDump& dump, StepBuilder& builder, Workers& workers, Unread& unread);

}  // namespace numprobe
