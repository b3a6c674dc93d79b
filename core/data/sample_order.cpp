#include "core/data/sample_order.h"

#include <algorithm>
#include <bit>

#include "core/base/error.h"
#include "core/base/hash.h"
#include "core/data/dataset.h"
#include "kernels/philox.h"

namespace trainrun {

// A Feistel network permutes the numbers below a power of two; walking on until the result is below `size`
// makes that a permutation of [0, size).
std::int64_t shuffled_index(std::int64_t position, std::int64_t size, std::uint64_t seed,
                            std::int64_t epoch) {
  if (position < 0 || position >= size)
    throw Error("an epoch of {} samples has no position {}.", size, position);
  constexpr int kRounds = 6;
  constexpr int kMinBits = 8;  // narrower networks favour some orders
  const auto limit = static_cast<std::uint64_t>(size);
  const int bits = std::max<int>(std::bit_width(limit - 1), kMinBits);
  const PhiloxBlock drawn = philox(random_key(seed, "sample order"), 0, epoch);
  const std::uint64_t key = std::uint64_t{drawn.word[1]} << 32 | drawn.word[0];
  auto value = static_cast<std::uint64_t>(position);
  do {
    int low_bits = bits / 2;
    for (std::uint64_t round = 0; round < kRounds; ++round) {
      const int high_bits = bits - low_bits;
      const std::uint64_t low = value & ((std::uint64_t{1} << low_bits) - 1);
      const std::uint64_t noise = scramble(key ^ (round << 32 | low));
      value = low << high_bits | (((value >> low_bits) ^ noise) & ((std::uint64_t{1} << high_bits) - 1));
      low_bits = high_bits;
    }
  } while (value >= limit);
  return static_cast<std::int64_t>(value);
}

std::int64_t block_shuffled_index(std::int64_t position, std::int64_t size, ShuffleBlocks blocks,
                                  std::uint64_t seed, std::int64_t epoch) {
  const std::int64_t window = blocks.samples * blocks.in_window;
  const std::int64_t first = position / window * window;
  const std::uint64_t window_seed = philox(random_key(seed, "shuffle windows"), first, epoch).word[0];
  const std::int64_t mixed =
      first + shuffled_index(position - first, std::min(window, size - first), window_seed, epoch);
  const std::int64_t whole_blocks = size / blocks.samples;
  // A short last block stays in the last window.
  if (mixed / blocks.samples == whole_blocks) return mixed;
  return shuffled_index(mixed / blocks.samples, whole_blocks, seed, epoch) * blocks.samples +
         mixed % blocks.samples;
}

std::int64_t Dataset::shuffled(std::int64_t position, std::uint64_t seed, std::int64_t epoch) const {
  return shuffled_index(position, size(), seed, epoch);
}

}  // namespace trainrun
