#pragma once

#include "kernels/cuda/cuda_kernel.h"

namespace trainrun::cuda {

struct alignas(8) RowStatistics {
  float mean;
  float rstd;
};

// A `norm_grad` that also has sums down the columns among its outputs, in one pass over the operands.
Routine fused_norm_grad(const KernelSpec& spec, Platform& platform);

}  // namespace trainrun::cuda
