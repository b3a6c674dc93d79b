#pragma once

#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include <memory>
#include <stdexcept>
#include <string_view>
#include <type_traits>

namespace trainrun::cuda {

inline void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(
      fmt::format("CUDA failed {}: {} ({})", doing, cudaGetErrorString(status), cudaGetErrorName(status)));
}

template <typename Handle>
using Shared = std::shared_ptr<std::remove_pointer_t<Handle>>;

}  // namespace trainrun::cuda
