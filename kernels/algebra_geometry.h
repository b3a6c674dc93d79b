#pragma once

#include "kernels/geometry.h"

namespace trainrun {

// A reduction's input as [outer, extent, inner], where `extent` covers the dimensions `begin` to `end`.
inline AroundDimension reduction_geometry(const KernelSpec& spec) {
  const Shape& shape = spec.inputs[0].shape;
  AroundDimension around(shape, spec.attributes.integer("begin"));
  around.inner = AroundDimension(shape, spec.attributes.integer("end") - 1).inner;
  around.extent = spec.inputs[0].count() / around.outer / around.inner;
  return around;
}

// c[i] = a[i] b[i] for each of `count` pairs of matrices, which are the last two dimensions.
struct BatchedMatmulGeometry {
  bool transpose_a;
  bool transpose_b;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  std::int64_t count;

  BatchedMatmulGeometry(const Shape& a, const Shape& b, const Attributes& attributes)
      : transpose_a(attributes.flag("transpose_a")),
        transpose_b(attributes.flag("transpose_b")),
        m(a.end()[transpose_a ? -1 : -2]),
        n(b.end()[transpose_b ? -2 : -1]),
        k(a.end()[transpose_a ? -2 : -1]),
        count(element_count(a) / m / k) {}
};

}  // namespace trainrun
