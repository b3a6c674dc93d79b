#pragma once

#include <cstdint>

#include "kernels/dropout_math.h"

namespace trainrun::cpu {

// Drops from a run of elements that starts at `first` in the whole tensor.
inline void drop_run(const DropoutMask& mask, std::int32_t step, std::int64_t first, const float* x, float* y,
                     std::int64_t count) {
  PhiloxBlock block{};
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t index = first + i;
    if (i == 0 || index % 4 == 0) block = mask.block_of(index, step);
    y[i] = x[i] * mask.factor(block, index);
  }
}

}  // namespace trainrun::cpu
