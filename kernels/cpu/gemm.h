#pragma once

#include <cstdint>

namespace trainrun::cpu {

// A row-major matrix whose rows are `stride` elements apart, or its transpose.
struct Matrix {
  const float* data;
  std::int64_t stride;
  bool transposed = false;

  Matrix transpose() const { return {data, stride, !transposed}; }
};

// c[m, n] = factor a[m, k] b[k, n], added to c if `accumulate`. Inside a parallel loop it uses one thread.
void gemm(std::int64_t m, std::int64_t n, std::int64_t k, Matrix a, Matrix b, float* c, std::int64_t c_stride,
          bool accumulate = false, float factor = 1);

}  // namespace trainrun::cpu
