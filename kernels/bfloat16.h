#pragma once

#include <cstdint>
#include <cstring>

#include "kernels/portable.h"

namespace trainrun {

// The upper half of a float.
struct BFloat16 {
  std::uint16_t bits;
};

TRAINRUN_PORTABLE float to_float(BFloat16 value) {
  const std::uint32_t bits = static_cast<std::uint32_t>(value.bits) << 16;
  float result;
  memcpy(&result, &bits, sizeof result);
  return result;
}

// Rounds to nearest, ties to even.
TRAINRUN_PORTABLE BFloat16 to_bfloat16(float value) {
  std::uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  const std::uint32_t rounded = is_nan ? bits | 0x400000U : bits + 0x7fffU + ((bits >> 16) & 1U);
  return {static_cast<std::uint16_t>(rounded >> 16)};
}

}  // namespace trainrun
