#include "kernels/cpu/parallel.h"

#include <omp.h>

namespace trainrun::cpu {

void use_threads(int threads) {
  if (omp_get_max_threads() != threads) omp_set_num_threads(threads);
}

int thread_count() { return omp_in_parallel() != 0 ? 1 : omp_get_max_threads(); }

void run_on_threads(int threads, void (*body)(const void* context, int thread), const void* context) {
  // The team keeps its full size, since resizing it ends and restarts threads.
#pragma omp parallel for schedule(static, 1)
  for (int thread = 0; thread < threads; ++thread) body(context, thread);
}

}  // namespace trainrun::cpu
