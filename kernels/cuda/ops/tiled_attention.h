#pragma once

#include "kernels/cuda/cuda_kernel.h"

namespace trainrun::cuda {

// Attention of any shape and precision, in fp32, with memory that is linear in the sequence length.
Routine tiled_attention(const KernelSpec& spec);
Routine tiled_attention_grad(const KernelSpec& spec);

}  // namespace trainrun::cuda
