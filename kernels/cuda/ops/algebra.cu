// General kernels, of which an imported model's ops are made where no special one fits. Each operand may be
// of either precision.
#include "kernels/algebra_geometry.h"
#include "kernels/cuda/ops/packs.cuh"
#include "kernels/pointwise_math.h"
#include "kernels/step_state.h"

namespace trainrun::cuda {
namespace {

void launch_pointwise(const Launch& io, const PointwiseGeometry& g) {
  const auto slot = [&](int index) { return Reals::input(io, g.input_of[index]); };
  const Reals a = slot(0), b = slot(1), c = slot(2), dy = slot(3), y = Reals::output(io, 0);
  const BatchState* batch = g.batch_input < 0 ? nullptr : io.in<BatchState>(g.batch_input);
  for_each(io, io.spec().outputs[0].count(), [=] __device__(Index element) {
    if (batch != nullptr && element >= batch->valid * g.sample_size) return y.set(element, 0);
    Index at[PointwiseGeometry::kSlots];
    g.locate(element, at);
    y.set(element,
          pointwise_result(g.function, g.by, a.get(at[0]), b.get(at[1]), c.get(at[2]), dy.get(at[3])));
  });
}

Routine pointwise(const KernelSpec& spec, Platform& /*platform*/) {
  return {[g = PointwiseGeometry(spec)](const Launch& io) { launch_pointwise(io, g); }};
}

void convert_ids(const Launch& io) {
  const Index count = io.spec().inputs[0].count();
  if (io.spec().outputs[0].dtype == DType::i32) {
    const Reals x = Reals::input(io, 0);
    auto* ids = io.out<std::int32_t>(0);
    for_each(io, count, [=] __device__(Index i) { ids[i] = to_id(x.get(i)); });
  } else {
    const auto* ids = io.in<std::int32_t>(0);
    const Reals y = Reals::output(io, 0);
    for_each(io, count, [=] __device__(Index i) { y.set(i, static_cast<float>(ids[i])); });
  }
}

void launch_remap(const Launch& io, const Index* starts, const Index* sources, const float* weights) {
  const Index dimension = io.spec().attributes.integer("dimension");
  const AroundDimension g(io.spec().inputs[0].shape, dimension);
  const Index length = io.spec().outputs[0].shape[dimension];
  const Reals x = Reals::input(io, 0), y = Reals::output(io, 0);
  for_each(io, g.outer * length * g.inner, [=] __device__(Index element) {
    const Index place = element / g.inner % length;
    const Index first = element / g.inner / length * g.extent * g.inner + element % g.inner;
    float sum = 0;
    for (Index term = starts[place]; term < starts[place + 1]; ++term)
      sum += weights[term] * x.get(first + sources[term] * g.inner);
    y.set(element, sum);
  });
}

Routine remap(const KernelSpec& spec, Platform& platform) {
  const std::vector<double> wide = spec.attributes.reals("weights");
  return {[starts = upload(platform, spec.attributes.integers("starts")),
           sources = upload(platform, spec.attributes.integers("sources")),
           weights = upload(platform, std::vector<float>(wide.begin(), wide.end()))](const Launch& io) {
    launch_remap(io, starts.get(), sources.get(), weights.get());
  }};
}

struct SumOrMaximum {
  bool maximum;

  __device__ float operator()(float a, float b) const {
    return maximum ? evaluate(Function::maximum, a, b, 0.0F) : a + b;
  }
};

// Joins the elements first, first + step, ... of one result.
__device__ float join_elements(const Reals& x, const AroundDimension& g, Index result, Index first,
                               Index step, SumOrMaximum join) {
  const Index start = result / g.inner * g.extent * g.inner + result % g.inner;
  float total = join.maximum ? -INFINITY : 0;
  for (Index row = first; row < g.extent; row += step) total = join(total, x.get(start + row * g.inner));
  return total;
}

void reduce(const Launch& io) {
  constexpr Index kWorthAWarp = 16;
  const AroundDimension g = reduction_geometry(io.spec());
  const SumOrMaximum join{io.spec().attributes.flag("maximum")};
  const Reals x = Reals::input(io, 0), y = Reals::output(io, 0);
  if (g.extent < kWorthAWarp) {
    for_each(io, g.outer * g.inner,
             [=] __device__(Index result) { y.set(result, join_elements(x, g, result, 0, 1, join)); });
    return;
  }
  for_each_warp(io, g.outer * g.inner, [=] __device__(Index result, int lane) {
    const float total = warp_reduce(join_elements(x, g, result, lane, kWarp, join), join);
    if (lane == 0) y.set(result, total);
  });
}

void softmax(const Launch& io) {
  const Index columns = io.spec().inputs[0].columns();
  const Reals scores = Reals::input(io, 0), results = Reals::output(io, 0);
  for_each_warp(io, io.spec().inputs[0].rows(), [=] __device__(Index row, int lane) {
    const Reals x = scores.from(row * columns), y = results.from(row * columns);
    float max = -INFINITY;
    for (Index i = lane; i < columns; i += kWarp) max = fmaxf(max, x.get(i));
    max = warp_reduce(max, Maximum());
    float sum = 0;
    for (Index i = lane; i < columns; i += kWarp) sum += expf(x.get(i) - max);
    sum = warp_reduce(sum);
    for (Index i = lane; i < columns; i += kWarp) y.set(i, max == -INFINITY ? 0 : expf(x.get(i) - max) / sum);
  });
}

constexpr int kSide = 16;
static_assert(kSide * kSide == kBlock);

// A block makes one square of one product, from squares of both factors in shared memory.
__global__ void __launch_bounds__(kBlock)
    multiply_squares(BatchedMatmulGeometry g, Reals a, Reals b, Reals c) {
  __shared__ float of_a[kSide][kSide + 1];
  __shared__ float of_b[kSide][kSide + 1];
  const Index across = ceil_div(g.n, kSide), down = ceil_div(g.m, kSide);
  const Index pair = blockIdx.x / across / down;
  const int y = threadIdx.x / kSide, x = threadIdx.x % kSide;
  const Index row = blockIdx.x / across % down * kSide + y, column = blockIdx.x % across * kSide + x;
  float sum = 0;
  for (Index first = 0; first < g.k; first += kSide) {
    const Index in_a = g.transpose_a ? (first + x) * g.m + row : row * g.k + first + x;
    const Index in_b = g.transpose_b ? column * g.k + first + y : (first + y) * g.n + column;
    of_a[y][x] = row < g.m && first + x < g.k ? a.get(pair * g.m * g.k + in_a) : 0;
    of_b[y][x] = column < g.n && first + y < g.k ? b.get(pair * g.k * g.n + in_b) : 0;
    __syncthreads();
    for (int i = 0; i < kSide; ++i) sum += of_a[y][i] * of_b[i][x];
    __syncthreads();
  }
  if (row < g.m && column < g.n) c.set((pair * g.m + row) * g.n + column, sum);
}

void batched_matmul(const Launch& io) {
  const KernelSpec& spec = io.spec();
  const BatchedMatmulGeometry g(spec.inputs[0].shape, spec.inputs[1].shape, spec.attributes);
  launch(io, g.count * ceil_div(g.m, kSide) * ceil_div(g.n, kSide), kBlock, multiply_squares, g,
         Reals::input(io, 0), Reals::input(io, 1), Reals::output(io, 0));
}

}  // namespace

void add_algebra_kernels(Registry& registry) {
  registry.insert({{"pointwise", pointwise},
                   {"convert_ids", unprepared<convert_ids>},
                   {"remap", remap},
                   {"reduce", unprepared<reduce>},
                   {"softmax", unprepared<softmax>},
                   {"batched_matmul", unprepared<batched_matmul>}});
}

}  // namespace trainrun::cuda
