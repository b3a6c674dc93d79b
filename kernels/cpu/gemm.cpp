#include "kernels/cpu/gemm.h"

#include <dnnl.h>
#include <fmt/core.h>

#include <stdexcept>

namespace trainrun::cpu {

void gemm(std::int64_t m, std::int64_t n, std::int64_t k, Matrix a, Matrix b, float* c, std::int64_t c_stride,
          bool accumulate, float factor) {
  const dnnl_status_t status =
      dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', m, n, k, factor, a.data, a.stride,
                 b.data, b.stride, accumulate ? 1 : 0, c, c_stride);
  if (status != dnnl_success) {
    throw std::runtime_error(fmt::format("oneDNN could not multiply [{}, {}] by [{}, {}]: status {}", m, k, k,
                                         n, static_cast<int>(status)));
  }
}

}  // namespace trainrun::cpu
