#pragma once

#include "graph/graph.h"

namespace numprobe {

// The factor by which a gradient scaler multiplied the loss in this step; 1 if none did.
double loss_scale_of(const Graph& step);

// Divides the summaries of all that the factor reaches, from the loss to the unscaling.
void undo_loss_scale(Graph& step);

// Whether the scaler found a NaN or Inf among the gradients, and so skipped the update.
bool scaler_skipped(const Step& step);

}  // namespace numprobe
