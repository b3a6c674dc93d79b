#pragma once

#include <utility>

#include "kernels/cuda/ops/packs.cuh"

namespace trainrun::cuda {

// A row of a table, and the item of a batch that names it. Ordered by row, then by item, so no two are equal.
struct RowUse {
  std::uint64_t bits;

  static constexpr std::uint32_t kNoRow = 0xffffffffU;

  __device__ static RowUse of(std::uint32_t row, Index item) {
    return {std::uint64_t{row} << 32 | static_cast<std::uint64_t>(item)};
  }
  __device__ std::uint32_t row() const { return static_cast<std::uint32_t>(bits >> 32); }
  __device__ Index item() const { return static_cast<std::uint32_t>(bits); }
};

__device__ inline bool starts_row(const RowUse* sorted, Index at) {
  return sorted[at].row() != RowUse::kNoRow && (at == 0 || sorted[at - 1].row() != sorted[at].row());
}

// How many of a sorted list come before `use`.
__device__ inline Index count_before(const RowUse* sorted, Index count, RowUse use) {
  Index low = 0;
  while (low < count) {
    const Index middle = (low + count) / 2;
    if (sorted[middle].bits < use.bits) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

template <typename RowOf>
__global__ void __launch_bounds__(kBlock) sort_blocks(Index count, RowOf row_of, RowUse* sorted) {
  __shared__ RowUse uses[kBlock];
  const Index first = Index{blockIdx.x} * kBlock;
  const int length = static_cast<int>(lesser(count - first, kBlock));
  const int own = threadIdx.x;
  if (own < length) uses[own] = RowUse::of(row_of(first + own), first + own);
  __syncthreads();
  if (own >= length) return;
  int before = 0;
  for (int other = 0; other < length; ++other) before += uses[other].bits < uses[own].bits ? 1 : 0;
  sorted[first + before] = uses[own];
}

// Sums the items of a batch that name the same row, in an order that depends on the ids alone. Atomic
// additions would be simpler, and would round differently from run to run.
class RowMerger {
 public:
  // A row that many items name is summed in groups of this many first, so that no thread has much to add.
  static constexpr int kGroup = 32;

  RowMerger(Index items, Index width, WorkspaceLayout& layout)
      : items_(items),
        width_(width),
        lists_{layout.take(items * sizeof(RowUse)), layout.take(items * sizeof(RowUse))},
        group_sums_(layout.take(items / kGroup * width * sizeof(float))) {}

  // A merge sort in which each use finds its own place. row_of(item) is kNoRow for an item to leave out.
  template <typename RowOf>
  const RowUse* sort(const Launch& io, RowOf row_of) const {
    const Index count = items_;
    RowUse *from = io.workspace<RowUse>(lists_[0]), *to = io.workspace<RowUse>(lists_[1]);
    launch(io, ceil_div(count, kBlock), kBlock, sort_blocks<RowOf>, count, row_of, from);
    for (Index run = kBlock; run < count; run *= 2, std::swap(from, to)) {
      for_each(io, count, [=] __device__(Index at) {
        const Index own = at & ~(run - 1);
        const Index other = lesser(own ^ run, count);
        const Index before = count_before(from + other, lesser(run, count - other), from[at]);
        to[(own & ~run) + at - own + before] = from[at];
      });
    }
    return from;
  }

  // Calls finish(place of the row's first use in `sorted`, first column, sum) for each pack of each row.
  template <int N, typename T, typename Finish>
  void sum(const Launch& io, const RowUse* sorted, const T* values, Finish finish) const {
    const Index count = items_, width = width_, packs = width / N;
    float* group_sums = io.workspace<float>(group_sums_);
    for_each(io, count / kGroup * packs, [=] __device__(Index thread) {
      const RowUse* group = sorted + thread / packs * kGroup;
      if (group[0].row() != group[kGroup - 1].row() || group[0].row() == RowUse::kNoRow) return;
      const Index column = thread % packs * N;
      Floats<N> total{};
#pragma unroll 8
      for (int i = 0; i < kGroup; ++i) add_to(total, load<N>(values + group[i].item() * width + column));
      store(group_sums + thread * N, total);
    });
    for_each(io, count * packs, [=] __device__(Index thread) {
      const Index first = thread / packs, column = thread % packs * N;
      if (!starts_row(sorted, first)) return;
      const std::uint32_t row = sorted[first].row();
      Floats<N> total{};
      for (Index at = first; at < count && sorted[at].row() == row;) {
        const bool whole_group =
            at % kGroup == 0 && at + kGroup <= count && sorted[at + kGroup - 1].row() == row;
        add_to(total, whole_group ? load<N>(group_sums + at / kGroup * width + column)
                                  : load<N>(values + sorted[at].item() * width + column));
        at += whole_group ? kGroup : 1;
      }
      finish(first, column, total);
    });
  }

 private:
  Index items_;
  Index width_;
  std::size_t lists_[2];
  std::size_t group_sums_;
};

}  // namespace trainrun::cuda
