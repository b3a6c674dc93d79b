#pragma once

// Marks mathematics that is written once and compiled for every device.
#ifdef __CUDACC__
#define TRAINRUN_PORTABLE __host__ __device__ __forceinline__
#else
#define TRAINRUN_PORTABLE inline
#endif
