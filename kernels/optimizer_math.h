#pragma once

#include <cmath>

#include "kernels/attributes.h"
#include "kernels/portable.h"
#include "kernels/step_state.h"

namespace trainrun {

struct OptimizerSettings {
  OptimizerKind kind;
  float weight_decay;
  float momentum;
  float dampening;
  bool nesterov;
  float beta1;
  float beta2;
  // Subtracted in double precision: 1 - 0.999f is off by 1e-5 of itself.
  float one_minus_beta1;
  float one_minus_beta2;
  float eps;
  float max_norm;  // 0: no clipping

  explicit OptimizerSettings(const Attributes& attributes)
      : kind(static_cast<OptimizerKind>(attributes.integer("kind"))),
        weight_decay(attributes.real32("weight_decay")),
        momentum(attributes.real32("momentum")),
        dampening(attributes.real32("dampening")),
        nesterov(attributes.flag("nesterov")),
        beta1(attributes.real32("beta1")),
        beta2(attributes.real32("beta2")),
        one_minus_beta1(static_cast<float>(1 - attributes.real("beta1"))),
        one_minus_beta2(static_cast<float>(1 - attributes.real("beta2"))),
        eps(attributes.real32("eps")),
        max_norm(attributes.real32("max_norm")) {}

  // How many floats of state each weight has.
  int state_slots() const {
    if (kind == OptimizerKind::sgd) return momentum != 0 ? 1 : 0;
    return kind == OptimizerKind::adagrad ? 1 : 2;
  }

  TRAINRUN_PORTABLE float clip_factor(const StepTotals& totals) const {
    if (max_norm == 0) return 1;
    return fminf(1, max_norm / (static_cast<float>(sqrt(totals.squared_norm)) + 1e-6F));
  }
};

}  // namespace trainrun
