#include "kernels/cuda/ops/grid.cuh"

namespace trainrun::cuda {
namespace {

void read_clock(const Launch& io) {
  auto* target = io.out<std::int64_t>(0);
  for_each(io, 1, [=] __device__(Index) { *target = nanoseconds_now(); });
}

}  // namespace

void add_clock_kernel(Registry& registry) { registry["clock"] = unprepared<read_clock>; }

}  // namespace trainrun::cuda
