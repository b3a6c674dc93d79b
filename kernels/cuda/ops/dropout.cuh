#pragma once

#include "kernels/cuda/ops/packs.cuh"
#include "kernels/dropout_math.h"

namespace trainrun::cuda {

// What dropout multiplies N elements by, from `first` of the whole tensor on.
template <int N>
__device__ Floats<N> dropout_factors(const DropoutMask& mask, std::int32_t step, Index first) {
  Floats<N> factors;
  PhiloxBlock block{};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const Index index = first + i;
    if (i == 0 || index % 4 == 0) block = mask.block_of(index, step);
    // Constant subscripts keep the block in registers.
    const int word = static_cast<int>(index & 3);
    factors[i] = mask.factor(word == 0   ? block.word[0]
                             : word == 1 ? block.word[1]
                             : word == 2 ? block.word[2]
                                         : block.word[3]);
  }
  return factors;
}

}  // namespace trainrun::cuda
