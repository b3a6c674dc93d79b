#pragma once

#include <cstdint>

namespace trainrun {

// The sample at `position` of an epoch: a permutation of [0, size) that depends on the seed and the epoch
// alone, and takes no memory.
std::int64_t shuffled_index(std::int64_t position, std::int64_t size, std::uint64_t seed, std::int64_t epoch);

}  // namespace trainrun
