#pragma once

#include "import/step_builder.h"
#include "msprobe/dump/dump_file.h"
#include "msprobe/dump/leaf_values.h"

namespace numprobe {

// Adds a dump's entries to a step: modules as modules, APIs as operators, and the backward of an
// API as unseen work, since its entry shows only the last of its autograd nodes.
void add_entries(const MsprobeDump& dump, LeafReader tensors, StepBuilder& builder);

}  // namespace numprobe
