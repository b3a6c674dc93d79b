#pragma once

#include <cstdint>

namespace trainrun::cpu {

// Loops over one row that reduce or normalise it, for the best instruction set of this machine.
struct Rows {
  using Count = std::int64_t;
  float (*sum)(const float* x, Count count);
  float (*dot)(const float* a, const float* b, Count count);
  float (*max)(const float* x, Count count);
  float (*squared_deviation)(const float* x, float mean, Count count);
  // y = exp(x - shift); returns the sum of y.
  float (*exp_shifted)(const float* x, float shift, float* y, Count count);
  // dp = p (dp - offset) factor.
  void (*softmax_grad)(const float* p, float* dp, float offset, float factor, Count count);

  // y = (x - mean) rstd weight + bias, where bias may be null.
  void (*normalize)(const float* x, float mean, float rstd, const float* weight, const float* bias, float* y,
                    Count count);
  // The gradient of a layer norm, or of an RMS norm if not `centred`, plus `addend` if that is not null.
  void (*normalize_grad)(const float* dy, const float* x, float mean, float rstd, const float* weight,
                         bool centred, const float* addend, float* dx, Count count);
  // dweight += dy (x - mean) rstd.
  void (*add_weight_grad)(const float* dy, const float* x, float mean, float rstd, float* dweight,
                          Count count);

  // sums += a, products += a b, in double precision.
  void (*add_moments)(const float* a, const float* b, double* sums, double* products, Count count);
  // y = (x - mean) factor + shift, with one of each for every element, plus dy dy_factor if dy is not null.
  void (*channel_affine)(const float* x, const float* mean, const float* factor, const float* shift,
                         const float* dy, const float* dy_factor, float* y, Count count);
};

const Rows& rows();

}  // namespace trainrun::cpu
