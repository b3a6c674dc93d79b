#include "kernels/cpu/simd/elementwise.h"

#include "kernels/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainrun::cpu::HWY_NAMESPACE {
namespace {

using Count = std::int64_t;

template <typename D, typename V>
HWY_INLINE V sigmoid(D d, V x) {
  return Div(Set(d, 1.0F), Add(Set(d, 1.0F), bounded_exp(d, Neg(x))));
}

// The normal distribution function, given bell = exp(-x^2 / 2). Abramowitz and Stegun 7.1.26: within 1e-7.
template <typename D, typename V>
HWY_INLINE V normal_cdf(D d, V x, V bell) {
  const V t = Div(Set(d, 1.0F), MulAdd(Abs(x), Set(d, 0.3275911F * 0.70710678F), Set(d, 1.0F)));
  V series = MulAdd(t, Set(d, 1.061405429F), Set(d, -1.453152027F));
  series = MulAdd(t, series, Set(d, 1.421413741F));
  series = MulAdd(t, series, Set(d, -0.284496736F));
  series = MulAdd(t, series, Set(d, 0.254829592F));
  const V tail = Mul(Mul(t, series), Mul(bell, Set(d, 0.5F)));
  return IfThenElse(Lt(x, Zero(d)), tail, Sub(Set(d, 1.0F), tail));
}

// GELU's tanh form is x sigmoid(kLinear x + kCubic x^3).
constexpr float kLinear = 1.5957691216F;
constexpr float kCubic = kLinear * 0.044715F;

// Sets the function's value and slope at x. The compiler drops whichever is unused.
template <Activation kKind, typename D, typename V>
HWY_INLINE void evaluate(D d, V x, V& value, V& slope) {
  const V one = Set(d, 1.0F);
  if constexpr (kKind == Activation::relu) {
    value = IfThenZeroElse(Lt(x, Zero(d)), x);
    slope = IfThenElseZero(Gt(x, Zero(d)), one);
  } else if constexpr (kKind == Activation::gelu) {
    const V bell = bounded_exp(d, Mul(Mul(x, x), Set(d, -0.5F)));
    const V cdf = normal_cdf(d, x, bell);
    value = Mul(x, cdf);
    slope = MulAdd(Mul(x, bell), Set(d, 0.3989422804F), cdf);
  } else if constexpr (kKind == Activation::gelu_tanh) {
    const V square = Mul(x, x);
    const V gate = sigmoid(d, Mul(x, MulAdd(square, Set(d, kCubic), Set(d, kLinear))));
    value = Mul(x, gate);
    slope = MulAdd(Mul(value, Sub(one, gate)), MulAdd(square, Set(d, 3 * kCubic), Set(d, kLinear)), gate);
  } else if constexpr (kKind == Activation::tanh) {
    value = IfThenElse(IsNaN(x), x, Tanh(d, x));
    slope = NegMulAdd(value, value, one);
  } else if constexpr (kKind == Activation::sigmoid) {
    value = sigmoid(d, x);
    slope = Mul(value, Sub(one, value));
  } else {
    const V gate = sigmoid(d, x);
    value = Mul(x, gate);
    slope = MulAdd(value, Sub(one, gate), gate);
  }
}

template <typename Body>
void with_kind(Activation kind, const Body& body) {
  using enum Activation;
  switch (kind) {
    case relu:
      return body(std::integral_constant<Activation, relu>());
    case gelu:
      return body(std::integral_constant<Activation, gelu>());
    case gelu_tanh:
      return body(std::integral_constant<Activation, gelu_tanh>());
    case tanh:
      return body(std::integral_constant<Activation, tanh>());
    case sigmoid:
      return body(std::integral_constant<Activation, sigmoid>());
    case silu:
      return body(std::integral_constant<Activation, silu>());
  }
}

void activate(Activation kind, const float* x, float* y, Count count) {
  with_kind(kind, [=](auto known) VECTORIZED {
    for_lanes(count, [=](auto d, Count i) VECTORIZED {
      Vec<decltype(d)> value, slope;
      evaluate<decltype(known)::value>(d, LoadU(d, x + i), value, slope);
      StoreU(value, d, y + i);
    });
  });
}

void activate_grad(Activation kind, const float* dy, const float* x, float* dx, Count count) {
  with_kind(kind, [=](auto known) VECTORIZED {
    for_lanes(count, [=](auto d, Count i) VECTORIZED {
      Vec<decltype(d)> value, slope;
      evaluate<decltype(known)::value>(d, LoadU(d, x + i), value, slope);
      StoreU(Mul(LoadU(d, dy + i), slope), d, dx + i);
    });
  });
}

void swiglu(const float* gate, const float* up, float* y, Count count) {
  for_lanes(count, [=](auto d, Count i) VECTORIZED {
    Vec<decltype(d)> value, slope;
    evaluate<Activation::silu>(d, LoadU(d, gate + i), value, slope);
    StoreU(Mul(value, LoadU(d, up + i)), d, y + i);
  });
}

void swiglu_grad(const float* dy, const float* gate, const float* up, float* dgate, float* dup, Count count) {
  for_lanes(count, [=](auto d, Count i) VECTORIZED {
    Vec<decltype(d)> value, slope;
    evaluate<Activation::silu>(d, LoadU(d, gate + i), value, slope);
    const auto upstream = LoadU(d, dy + i);
    StoreU(Mul(Mul(upstream, LoadU(d, up + i)), slope), d, dgate + i);
    StoreU(Mul(upstream, value), d, dup + i);
  });
}

void add(const float* a, const float* b, float* sum, Count count) {
  for_lanes(count,
            [=](auto d, Count i) VECTORIZED { StoreU(Add(LoadU(d, a + i), LoadU(d, b + i)), d, sum + i); });
}

void combine(float a_factor, const float* a, float b_factor, const float* b, float* sum, Count count) {
  for_lanes(count, [=](auto d, Count i) VECTORIZED {
    StoreU(MulAdd(Set(d, a_factor), LoadU(d, a + i), Mul(Set(d, b_factor), LoadU(d, b + i))), d, sum + i);
  });
}

void scale(float factor, const float* x, float* y, Count count) {
  for_lanes(count,
            [=](auto d, Count i) VECTORIZED { StoreU(Mul(Set(d, factor), LoadU(d, x + i)), d, y + i); });
}

void multiply(const float* a, const float* b, float* product, Count count) {
  for_lanes(count, [=](auto d, Count i)
                       VECTORIZED { StoreU(Mul(LoadU(d, a + i), LoadU(d, b + i)), d, product + i); });
}

void keep_max(const float* x, float* best, Count count) {
  for_lanes(count, [=](auto d, Count i) VECTORIZED {
    const auto candidate = LoadU(d, x + i);
    const auto held = LoadU(d, best + i);
    StoreU(IfThenElse(Or(Gt(candidate, held), IsNaN(candidate)), candidate, held), d, best + i);
  });
}

void route_to_max(const float* x, const float* best, float* pending, float* dx, Count count) {
  for_lanes(count, [=](auto d, Count i) VECTORIZED {
    const auto is_best = Eq(LoadU(d, x + i), LoadU(d, best + i));
    const auto gradient = LoadU(d, pending + i);
    StoreU(Add(LoadU(d, dx + i), IfThenElseZero(is_best, gradient)), d, dx + i);
    StoreU(IfThenZeroElse(is_best, gradient), d, pending + i);
  });
}

void rotate(const float* x, const float* cosine, const float* sine, float* y, Count half) {
  for_lanes(half, [=](auto d, Count i) VECTORIZED {
    const auto first = LoadU(d, x + i);
    const auto second = LoadU(d, x + half + i);
    StoreU(NegMulAdd(second, LoadU(d, sine + i), Mul(first, LoadU(d, cosine + i))), d, y + i);
    StoreU(MulAdd(first, LoadU(d, sine + i), Mul(second, LoadU(d, cosine + i))), d, y + half + i);
  });
}

}  // namespace

Elementwise elementwise_table() {
  return {hwy::TargetName(HWY_TARGET),
          add,
          combine,
          scale,
          multiply,
          activate,
          activate_grad,
          swiglu,
          swiglu_grad,
          keep_max,
          route_to_max,
          rotate};
}

}  // namespace trainrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainrun::cpu {

HWY_EXPORT(elementwise_table);

const Elementwise& elementwise() {
  static const Elementwise table = HWY_DYNAMIC_DISPATCH(elementwise_table)();
  return table;
}

}  // namespace trainrun::cpu
#endif
