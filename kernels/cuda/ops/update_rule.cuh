#pragma once

#include "kernels/cuda/ops/packs.cuh"
#include "kernels/optimizer_math.h"

namespace trainrun::cuda {

// The tensors that an optimiser updates. The states and the rounded weights may be null.
struct Trained {
  float* weights;
  float* first_state;
  float* second_state;
  BFloat16* rounded;

  Trained(const Launch& io, const OptimizerSettings& settings)
      : weights(io.out<float>(0)),
        first_state(settings.state_slots() > 0 ? io.out<float>(1) : nullptr),
        second_state(settings.state_slots() > 1 ? io.out<float>(2) : nullptr),
        rounded(io.spec().outputs.size() > 3 ? io.out<BFloat16>(3) : nullptr) {}
};

// One step of an optimiser, by PyTorch's formulas.
class UpdateRule {
 public:
  __device__ UpdateRule(const OptimizerSettings& settings, const OptimizerStep& step,
                        const StepTotals& totals, bool decays)
      : settings_(settings),
        step_(step),
        clip_factor_(settings.clip_factor(totals)),
        decay_(decays ? settings.weight_decay : 0) {}

  template <int N>
  __device__ void apply(const Trained& tensors, Index weight_at, Index state_at,
                        const Floats<N>& gradient) const {
    Floats<N> weight = load<N>(tensors.weights + weight_at), first{}, second{};
    if (tensors.first_state != nullptr) first = load<N>(tensors.first_state + state_at);
    if (tensors.second_state != nullptr) second = load<N>(tensors.second_state + state_at);
#pragma unroll
    for (int i = 0; i < N; ++i)
      weight[i] = updated(weight[i], gradient[i] * clip_factor_, first[i], second[i]);
    store(tensors.weights + weight_at, weight);
    if (tensors.first_state != nullptr) store(tensors.first_state + state_at, first);
    if (tensors.second_state != nullptr) store(tensors.second_state + state_at, second);
    if (tensors.rounded != nullptr) store(tensors.rounded + weight_at, weight);
  }

 private:
  __device__ float updated(float weight, float gradient, float& first, float& second) const {
    const OptimizerSettings& s = settings_;
    if (s.kind == OptimizerKind::adamw) {
      weight *= 1 - step_.lr * decay_;
    } else {
      gradient += decay_ * weight;
    }
    if (s.kind == OptimizerKind::sgd) {
      if (s.momentum == 0) return weight - step_.lr * gradient;
      first = s.momentum * first + (step_.is_first != 0 ? 1 : 1 - s.dampening) * gradient;
      return weight - step_.lr * (s.nesterov ? gradient + s.momentum * first : first);
    }
    if (s.kind == OptimizerKind::adagrad) {
      first += gradient * gradient;
      return weight - step_.lr * (gradient / (sqrtf(first) + s.eps));
    }
    first = s.beta1 * first + s.one_minus_beta1 * gradient;
    second = s.beta2 * second + s.one_minus_beta2 * (gradient * gradient);
    const float spread = sqrtf(second) * (1 / step_.second_correction) + s.eps;
    return weight - step_.lr / step_.first_correction * (first / spread);
  }

  OptimizerSettings settings_;
  OptimizerStep step_;
  float clip_factor_;
  float decay_;
};

}  // namespace trainrun::cuda
