#pragma once

#include <span>
#include <string_view>

#include "core/graph/parameter.h"

namespace trainrun {

// Whether training changes it. Any other parameter may hold infinities on purpose, as a mask does.
inline bool changes_in_training(const Parameter& parameter) {
  return parameter.trainable || parameter.role == Parameter::Role::statistic;
}

// Throws if `tensor` holds NaN or infinity among these values. `what` is the thing that is then not saved.
void refuse_nonfinite(std::span<const float> values, std::string_view tensor, std::string_view what);

}  // namespace trainrun
