#pragma once

#include <cstdint>

namespace trainrun {

// SplitMix64's finaliser. Philox for each number would cost a small model 2% of its step.
inline std::uint64_t scramble(std::uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return bits ^ bits >> 31;
}

// The sample at `position` of an epoch: a permutation of [0, size) that depends on the seed and the epoch
// alone, and takes no memory.
std::int64_t shuffled_index(std::int64_t position, std::int64_t size, std::uint64_t seed, std::int64_t epoch);

struct ShuffleBlocks {
  std::int64_t samples = 0;    // consecutive ones in a block
  std::int64_t in_window = 0;  // blocks
};

// Likewise, but only one window of randomly chosen blocks is in use at a time, so only it need be in memory.
std::int64_t block_shuffled_index(std::int64_t position, std::int64_t size, ShuffleBlocks blocks,
                                  std::uint64_t seed, std::int64_t epoch);

}  // namespace trainrun
