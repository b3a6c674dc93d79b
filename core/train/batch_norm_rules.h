#pragma once

#include "core/graph/graph.h"
#include "core/train/batch_layout.h"

// Batch norm is the one layer whose result depends on how a batch is divided.

namespace trainrun {

// Whether a batch norm of the forward graph normalises by the samples of its pass.
bool uses_batch_statistics(const Graph& graph);

// Refuses a layout in which such a batch norm has only one value for each channel, as PyTorch does.
void expect_batch_statistics(const Graph& graph, const BatchLayout& layout);

}  // namespace trainrun
