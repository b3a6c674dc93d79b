#pragma once

// What only nvcc can compile. The host emulation of the tests declares the same names.
#ifdef __CUDACC__

#include <cstdint>

#include "kernels/bfloat16.h"

namespace trainrun::cuda {

template <typename... Parameters>
void start_grid(void* stream, unsigned blocks, unsigned threads, int shared_bytes,
                void (*kernel)(Parameters...), Parameters... arguments) {
  if (shared_bytes > 0)
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  kernel<<<blocks, threads, shared_bytes, static_cast<cudaStream_t>(stream)>>>(arguments...);
}

// What the launch set aside for each block.
template <typename Shared>
__device__ __forceinline__ Shared& shared_memory() {
  extern __shared__ __align__(1024) unsigned char shared_bytes[];
  return *reinterpret_cast<Shared*>(shared_bytes);
}

__device__ __forceinline__ std::uint32_t round_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  std::uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return to_bfloat16(low).bits | static_cast<std::uint32_t>(to_bfloat16(high).bits) << 16;
#endif
}

__device__ __forceinline__ std::int64_t nanoseconds_now() {
  std::int64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__device__ __forceinline__ float rough_exp(float x) { return __expf(x); }
__device__ __forceinline__ float rough_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}
__device__ __forceinline__ float rough_inverse(float x) { return __fdividef(1, x); }

}  // namespace trainrun::cuda

#endif
