#pragma once

// Include before Highway. A machine without AVX2 gets the portable code: the SSE levels and the flavours of
// AVX-512 would lengthen the build for machines that few train on, or for no gain.
#include <hwy/detect_compiler_arch.h>

#if HWY_ARCH_X86
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | (HWY_AVX3 - 1))
#endif
