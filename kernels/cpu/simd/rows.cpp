#include "kernels/cpu/simd/rows.h"

#include <algorithm>

#include "kernels/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainrun::cpu::HWY_NAMESPACE {
namespace {

using Count = std::int64_t;

float sum(const float* x, Count count) {
  return sum_lanes(count, [=](auto d, Count i) VECTORIZED { return LoadU(d, x + i); });
}

float dot(const float* a, const float* b, Count count) {
  return sum_lanes(count, [=](auto d, Count i) VECTORIZED { return Mul(LoadU(d, a + i), LoadU(d, b + i)); });
}

float max(const float* x, Count count) {
  const ScalableTag<float> d;
  const auto lanes = static_cast<Count>(Lanes(d));
  if (count < lanes) return *std::max_element(x, x + count);
  auto best = LoadU(d, x + count - lanes);
  for (Count i = 0; i + lanes < count; i += lanes) best = Max(best, LoadU(d, x + i));
  return GetLane(MaxOfLanes(d, best));
}

float squared_deviation(const float* x, float mean, Count count) {
  return sum_lanes(count, [=](auto d, Count i) VECTORIZED {
    const auto deviation = Sub(LoadU(d, x + i), Set(d, mean));
    return Mul(deviation, deviation);
  });
}

float exp_shifted(const float* x, float shift, float* y, Count count) {
  return sum_lanes(count, [=](auto d, Count i) VECTORIZED {
    const auto value = bounded_exp(d, Sub(LoadU(d, x + i), Set(d, shift)));
    StoreU(value, d, y + i);
    return value;
  });
}

void softmax_grad(const float* p, float* dp, float offset, float factor, Count count) {
  for_lanes(count, [=](auto d, Count i) VECTORIZED {
    StoreU(Mul(Mul(LoadU(d, p + i), Set(d, factor)), Sub(LoadU(d, dp + i), Set(d, offset))), d, dp + i);
  });
}

template <typename D>
HWY_INLINE Vec<D> standardized(D d, const float* x, float mean, float rstd) {
  return Mul(Sub(LoadU(d, x), Set(d, mean)), Set(d, rstd));
}

void normalize(const float* x, float mean, float rstd, const float* weight, const float* bias, float* y,
               Count count) {
  for_lanes(count, [=](auto d, Count i) VECTORIZED {
    const auto shift = bias != nullptr ? LoadU(d, bias + i) : Zero(d);
    StoreU(MulAdd(standardized(d, x + i, mean, rstd), LoadU(d, weight + i), shift), d, y + i);
  });
}

void normalize_grad(const float* dy, const float* x, float mean, float rstd, const float* weight,
                    bool centred, const float* addend, float* dx, Count count) {
  const float along_ones = centred ? dot(dy, weight, count) / static_cast<float>(count) : 0;
  const float along_x =
      sum_lanes(count,
                [=](auto d, Count i) VECTORIZED {
                  return Mul(Mul(LoadU(d, dy + i), LoadU(d, weight + i)), standardized(d, x + i, mean, rstd));
                }) /
      static_cast<float>(count);
  for_lanes(count, [=](auto d, Count i) VECTORIZED {
    const auto projection = MulAdd(standardized(d, x + i, mean, rstd), Set(d, along_x), Set(d, along_ones));
    const auto rest = MulSub(LoadU(d, dy + i), LoadU(d, weight + i), projection);
    StoreU(MulAdd(rest, Set(d, rstd), addend != nullptr ? LoadU(d, addend + i) : Zero(d)), d, dx + i);
  });
}

void add_weight_grad(const float* dy, const float* x, float mean, float rstd, float* dweight, Count count) {
  for_lanes(count, [=](auto d, Count i) VECTORIZED {
    StoreU(MulAdd(LoadU(d, dy + i), standardized(d, x + i, mean, rstd), LoadU(d, dweight + i)), d,
           dweight + i);
  });
}

void add_moments(const float* a, const float* b, double* sums, double* products, Count count) {
#pragma omp simd
  for (Count i = 0; i < count; ++i) {
    sums[i] += a[i];
    products[i] += static_cast<double>(a[i]) * b[i];
  }
}

void channel_affine(const float* x, const float* mean, const float* factor, const float* shift,
                    const float* dy, const float* dy_factor, float* y, Count count) {
  for_lanes(count, [=](auto d, Count i) VECTORIZED {
    auto value = MulAdd(Sub(LoadU(d, x + i), LoadU(d, mean + i)), LoadU(d, factor + i), LoadU(d, shift + i));
    if (dy != nullptr) value = MulAdd(LoadU(d, dy + i), LoadU(d, dy_factor + i), value);
    StoreU(value, d, y + i);
  });
}

}  // namespace

Rows rows_table() {
  return {sum,
          dot,
          max,
          squared_deviation,
          exp_shifted,
          softmax_grad,
          normalize,
          normalize_grad,
          add_weight_grad,
          add_moments,
          channel_affine};
}

}  // namespace trainrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainrun::cpu {

HWY_EXPORT(rows_table);

const Rows& rows() {
  static const Rows table = HWY_DYNAMIC_DISPATCH(rows_table)();
  return table;
}

}  // namespace trainrun::cpu
#endif
