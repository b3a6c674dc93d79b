#pragma once

#include <cublasLt.h>
#include <cudnn.h>

#include "kernels/cuda/nvidia/handles.h"
#include "kernels/cuda/platform.h"

namespace trainrun::cuda {

// Each makes its handle on first use, on the calling thread's GPU.

class CublasLt {
 public:
  explicit CublasLt(bool tf32) : tf32_(tf32) {}
  std::optional<LibraryCall> plan(const Gemm& problem);

 private:
  bool tf32_;
  Shared<cublasLtHandle_t> handle_;
};

class Cudnn {
 public:
  explicit Cudnn(bool tf32) : tf32_(tf32) {}
  std::optional<LibraryCall> plan(const Convolution& problem);
  std::optional<LibraryCall> plan(const FusedAttention& problem);

 private:
  const Shared<cudnnHandle_t>& handle();

  bool tf32_;
  Shared<cudnnHandle_t> handle_;
};

}  // namespace trainrun::cuda
