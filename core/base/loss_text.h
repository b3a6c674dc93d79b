#pragma once

#include <fmt/core.h>

#include <cmath>
#include <string>

namespace trainrun {

// Four decimals, unless those would make a small loss look like none.
inline std::string loss_text(double loss) {
  return loss != 0 && std::abs(loss) < 1e-3 ? fmt::format("{:.2e}", loss) : fmt::format("{:.4f}", loss);
}

}  // namespace trainrun
