#include "core/data/sample_order.h"

#include <algorithm>
#include <bit>

#include "core/base/error.h"
#include "core/base/hash.h"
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
  const std::uint64_t key = random_key(seed, "sample order");
  auto value = static_cast<std::uint64_t>(position);
  do {
    int low_bits = bits / 2;
    for (std::uint64_t round = 0; round < kRounds; ++round) {
      const int high_bits = bits - low_bits;
      const std::uint64_t low = value & ((std::uint64_t{1} << low_bits) - 1);
      const std::uint64_t noise = philox(key, round << 32 | low, epoch).word[0];
      value = low << high_bits | (((value >> low_bits) ^ noise) & ((std::uint64_t{1} << high_bits) - 1));
      low_bits = high_bits;
    }
  } while (value >= limit);
  return static_cast<std::int64_t>(value);
}

}  // namespace trainrun
