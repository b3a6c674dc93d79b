#include "core/checkpoint/finite.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/base/error.h"

namespace trainrun {

void refuse_nonfinite(std::span<const float> values, std::string_view tensor, std::string_view what) {
  // At -O2, GCC vectorises only loops of a known length, so finite values are passed over in blocks.
  constexpr std::size_t kBlock = 256;
  constexpr std::uint32_t kExponent = 0x7f800000;
  for (; values.size() >= kBlock; values = values.subspan(kBlock)) {
    std::uint32_t count = 0;
    for (std::size_t i = 0; i < kBlock; ++i)
      count += (std::bit_cast<std::uint32_t>(values[i]) & kExponent) == kExponent ? 1 : 0;
    if (count > 0) break;
  }
  const auto bad = std::ranges::find_if_not(values, [](float value) { return std::isfinite(value); });
  if (bad == values.end()) return;
  throw Error(
      "the tensor '{}' holds {}, so {} is not saved. Lower 'optimizer.lr', set 'train.clip_grad_norm', or "
      "look "
      "for unscaled values in the data.",
      tensor, std::isnan(*bad) ? "NaN" : "infinity", what);
}

}  // namespace trainrun
