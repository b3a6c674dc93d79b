// Compiled once for each instruction set, hence Highway's toggling include guard.
#if defined(TRAINRUN_SIMD_LOOPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRAINRUN_SIMD_LOOPS_INL_H
#undef TRAINRUN_SIMD_LOOPS_INL_H
#else
#define TRAINRUN_SIMD_LOOPS_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <cstdint>

// Every lambda that touches vectors needs this.
#undef VECTORIZED
#define VECTORIZED HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace trainrun::cpu::HWY_NAMESPACE {

// Highway's operations take their vector type from a tag, called `d` by its convention.
using namespace hwy::HWY_NAMESPACE;

// Calls body(d, i) for whole vectors, then for each remaining element.
template <typename Body>
HWY_INLINE void for_lanes(std::int64_t count, const Body& body) {
  const ScalableTag<float> whole;
  const auto lanes = static_cast<std::int64_t>(Lanes(whole));
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) body(whole, i);
  for (; i < count; ++i) body(CappedTag<float, 1>(), i);
}

// The sum of term(d, i) over [0, count).
template <typename Term>
HWY_INLINE float sum_lanes(std::int64_t count, const Term& term) {
  const ScalableTag<float> whole;
  const auto lanes = static_cast<std::int64_t>(Lanes(whole));
  auto even = Zero(whole);
  auto odd = Zero(whole);
  std::int64_t i = 0;
  for (; i + 2 * lanes <= count; i += 2 * lanes) {
    even = Add(even, term(whole, i));
    odd = Add(odd, term(whole, i + lanes));
  }
  for (; i + lanes <= count; i += lanes) even = Add(even, term(whole, i));
  float sum = GetLane(SumOfLanes(whole, Add(even, odd)));
  for (; i < count; ++i) sum += GetLane(term(CappedTag<float, 1>(), i));
  return sum;
}

// e^x, kept finite and normal, since subnormal numbers are slow. A NaN stays one.
template <typename D, typename V>
HWY_INLINE V bounded_exp(D d, V x) {
  const auto too_small = Lt(x, Set(d, -80.0F));
  const V bounded = IfThenElse(Gt(x, Set(d, 80.0F)), Set(d, 80.0F), IfThenZeroElse(too_small, x));
  return IfThenElse(IsNaN(x), x, IfThenZeroElse(too_small, Exp(d, bounded)));
}

}  // namespace trainrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
