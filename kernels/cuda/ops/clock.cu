#include "kernels/cuda/ops/grid.cuh"

namespace trainrun::cuda {
namespace {

__global__ void write_time(std::int64_t* target) { *target = nanoseconds_now(); }

void read_clock(const Launch& io) { launch(io, 1, 1, write_time, io.out<std::int64_t>(0)); }

}  // namespace

void add_clock_kernel(Registry& registry) { registry["clock"] = unprepared<read_clock>; }

}  // namespace trainrun::cuda
