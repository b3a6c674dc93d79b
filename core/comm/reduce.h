#pragma once

#include <cstddef>
#include <span>

#include "kernels/communicator.h"

namespace trainrun::comm {

// Combines `sources` element by element, from the first to the last, into `target` and into each of
// `copies`. Any of them may be one of the sources. bf16 accumulates in fp32, integers wrap around, and a NaN
// wins a maximum or a minimum.
void reduce(DType dtype, Reduction reduction, std::span<const std::byte* const> sources, std::size_t bytes,
            std::byte* target, std::span<std::byte* const> copies = {});

// Copies to memory that another core has read and will read again, and that starts on a cache line. A large
// copy goes past the caches: between cores that share none, taking such lines back is five times as slow.
void hand_over(std::byte* target, const std::byte* source, std::size_t bytes);

}  // namespace trainrun::comm
