#pragma once

#include <vector>

#include "kernels/kernel.h"

namespace trainrun {

// One of the simple kernels that define a fused one.
struct KernelPart {
  KernelSpec spec;
  // Where its inputs and outputs are among the buffers of the fused kernel.
  std::vector<std::size_t> operands;

  // Its own list of buffers, for a launch of the fused kernel.
  std::vector<void*> buffers(void* const* fused, void* workspace) const;
};

// The kernels that give the same results when they run in this order, or none if `spec` is simple itself.
// A back end runs them wherever it has no quicker way.
std::vector<KernelPart> parts_of(const KernelSpec& spec);

}  // namespace trainrun
