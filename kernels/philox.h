#pragma once

#include <cstdint>

#include "kernels/portable.h"

namespace trainrun {

struct PhiloxBlock {
  std::uint32_t word[4];
};

// Philox4x32-10 (Salmon et al., 2011): 128 random bits that depend on the arguments alone.
// `key` comes from the seed and a name, `index` from a global element index, and `draw` from the step.
TRAINRUN_PORTABLE PhiloxBlock philox(std::uint64_t key, std::uint64_t index, std::uint64_t draw) {
  PhiloxBlock block{{static_cast<std::uint32_t>(index), static_cast<std::uint32_t>(index >> 32),
                     static_cast<std::uint32_t>(draw), static_cast<std::uint32_t>(draw >> 32)}};
  auto key_low = static_cast<std::uint32_t>(key);
  auto key_high = static_cast<std::uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53U} * block.word[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57U} * block.word[2];
    block = {{static_cast<std::uint32_t>(second >> 32) ^ block.word[1] ^ key_low,
              static_cast<std::uint32_t>(second),
              static_cast<std::uint32_t>(first >> 32) ^ block.word[3] ^ key_high,
              static_cast<std::uint32_t>(first)}};
    key_low += 0x9E3779B9U;
    key_high += 0xBB67AE85U;
  }
  return block;
}

// Uniform in [0, 1).
TRAINRUN_PORTABLE float unit_interval(std::uint32_t bits) { return static_cast<float>(bits >> 8) * 0x1p-24F; }

}  // namespace trainrun
