#pragma once

#include <cstddef>
#include <span>

#include "kernels/communicator.h"

namespace trainrun::comm {

// Combines `sources` element by element, from the first to the last, into `target` and, unless it is null,
// into `copy`. Either may be one of the sources. bf16 accumulates in fp32, integers wrap around, and a NaN
// wins a maximum or a minimum.
void reduce(DType dtype, Reduction reduction, std::span<const std::byte* const> sources, std::size_t bytes,
            std::byte* target, std::byte* copy = nullptr);

}  // namespace trainrun::comm
