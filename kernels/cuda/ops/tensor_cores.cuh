#pragma once

// Products on the tensor cores, for a block of four warps: `wgmma` on Hopper and `mma` on other GPUs. The
// host emulation of the tests declares the same names.
//
// A matrix has 64 rows and 64 columns. In shared memory it is a panel: bf16, by rows, with the eight 16-byte
// packs of row r in the order pack ^ (r % 8), so that the same pack of eight rows lies in different banks.
// In registers, element i of thread t is at row 16 (t / 32) + t % 32 / 4 + 8 (i / 2 % 2) and column
// 8 (i / 4) + 2 (t % 4) + i % 2.
#ifdef __CUDACC__

#include <cstdint>

#include "kernels/bfloat16.h"

namespace trainrun::cuda {

__device__ __forceinline__ std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts to copy 16 bytes to shared memory. If they do not exist, it writes zeros.
__device__ __forceinline__ void start_copy(void* target, const void* source, bool exists) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)), "l"(source),
               "r"(exists ? 16 : 0)
               : "memory");
#endif
}

// Waits for this thread's copies. After a barrier, products can read those of all threads.
__device__ __forceinline__ void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// The compiler does not know that a product runs on after its instruction. These keep it from moving a
// register's other uses across the start or the end of one.
__device__ __forceinline__ void pin(float (&sums)[32]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}
__device__ __forceinline__ void pin(std::uint32_t (&pairs)[16]) {
#pragma unroll
  for (std::uint32_t& pair : pairs) asm volatile("" : "+r"(pair)::"memory");
}

// In units of 16 bytes: the panel's address, and 64 from eight rows to the next. The top bits are the
// swizzle.
__device__ __forceinline__ std::uint64_t panel_descriptor(const BFloat16* panel) {
  return shared_address(panel) >> 4 | 64ULL << 16 | 64ULL << 32 | 1ULL << 62;
}

#define TRAINRUN_WGMMA                                                                                       \
  "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, " \
  "%12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
#define TRAINRUN_FOUR(at) "+f"(sums[at]), "+f"(sums[at + 1]), "+f"(sums[at + 2]), "+f"(sums[at + 3])
#define TRAINRUN_SUMS                                                                         \
  TRAINRUN_FOUR(0), TRAINRUN_FOUR(4), TRAINRUN_FOUR(8), TRAINRUN_FOUR(12), TRAINRUN_FOUR(16), \
      TRAINRUN_FOUR(20), TRAINRUN_FOUR(24), TRAINRUN_FOUR(28)

// Starts sums = a b^T, or with `adds` sums += a b^T.
__device__ __forceinline__ void start_dot_rows(float (&sums)[32], const BFloat16* a, const BFloat16* b,
                                               bool adds) {
  if (!adds) asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    asm volatile("{.reg .pred adds; setp.ne.b32 adds, %34, 0;" TRAINRUN_WGMMA "%32, %33, adds, 1, 1, 0, 0;}"
                 : TRAINRUN_SUMS
                 : "l"(panel_descriptor(a) + 2 * step), "l"(panel_descriptor(b) + 2 * step),
                   "r"(adds || step > 0 ? 1 : 0));
  }
}

// Starts sums += a b. The registers of `a` hold pairs of bf16.
__device__ __forceinline__ void start_product(float (&sums)[32], std::uint32_t (&a)[16], const BFloat16* b,
                                              bool is_first) {
  if (is_first) {
    pin(a);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  }
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    asm volatile(TRAINRUN_WGMMA "{%32, %33, %34, %35}, %36, 1, 1, 1, 1;"
                 : TRAINRUN_SUMS
                 : "r"(a[4 * step]), "r"(a[4 * step + 1]), "r"(a[4 * step + 2]), "r"(a[4 * step + 3]),
                   "l"(panel_descriptor(b) + 128 * step));
  }
}

#undef TRAINRUN_WGMMA
#undef TRAINRUN_FOUR
#undef TRAINRUN_SUMS

// Makes one group of the products that were started since the last.
__device__ __forceinline__ void close_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most kLeft groups are running.
template <int kLeft>
__device__ __forceinline__ void finish_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kLeft) : "memory");
}

#else

// Reads four 8 x 8 matrices. Each run of eight lanes names the rows of one.
template <bool kTransposes>
__device__ __forceinline__ void load_fragments(std::uint32_t (&pairs)[4], const BFloat16* panel, int row,
                                               int pack) {
  const std::uint32_t address = shared_address(panel + row * 64 + (pack ^ row % 8) * 8);
  if constexpr (kTransposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(address));
  }
}

// A warp's 16 x 16 sums, += a b. Older GPUs have no bf16, and are never given such a job.
__device__ __forceinline__ void multiply_fragments(float* sums, const std::uint32_t* a,
                                                   const std::uint32_t* b) {
#if __CUDA_ARCH__ >= 800
#pragma unroll
  for (int half = 0; half < 2; ++half, sums += 4, b += 2) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }
#else
  __trap();
#endif
}

__device__ __forceinline__ void start_dot_rows(float (&sums)[32], const BFloat16* a, const BFloat16* b,
                                               bool adds) {
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
#pragma unroll
  for (float& sum : sums) sum = adds ? sum : 0;
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    std::uint32_t left[4], right[4];
    load_fragments<false>(left, a, 16 * warp + lane % 16, 2 * step + lane / 16);
#pragma unroll
    for (int across = 0; across < 4; ++across) {
      load_fragments<false>(right, b, 16 * across + lane % 8 + lane / 16 * 8, 2 * step + lane / 8 % 2);
      multiply_fragments(sums + 8 * across, left, right);
    }
  }
}

__device__ __forceinline__ void start_product(float (&sums)[32], std::uint32_t (&a)[16], const BFloat16* b,
                                              bool /*is_first*/) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int step = 0; step < 4; ++step) {
#pragma unroll
    for (int across = 0; across < 4; ++across) {
      std::uint32_t right[4];
      load_fragments<true>(right, b, 16 * step + lane % 16, 2 * across + lane / 16);
      multiply_fragments(sums + 8 * across, a + 4 * step, right);
    }
  }
}

// These products are done when their functions return.
__device__ __forceinline__ void pin(float (&)[32]) {}
__device__ __forceinline__ void close_products() {}
template <int kLeft>
__device__ __forceinline__ void finish_products() {}

#endif

}  // namespace trainrun::cuda

#endif
