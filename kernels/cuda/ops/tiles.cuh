#pragma once

#include "kernels/cuda/ops/packs.cuh"

namespace trainrun::cuda {

// Products of 64 x 64 tiles in fp32, by a block in which each thread holds a 4 x 4 patch of the result.
// The whole block must call each function.

constexpr int kTile = 64;
constexpr int kPatch = 4;
constexpr int kPatchesAcross = kTile / kPatch;
static_assert(kPatchesAcross * kPatchesAcross == kBlock);

struct Patch {
  Floats<kPatch> row[kPatch];

  __device__ static int top() { return static_cast<int>(threadIdx.x) / kPatchesAcross * kPatch; }
  __device__ static int left() { return static_cast<int>(threadIdx.x) % kPatchesAcross * kPatch; }
};

// The top left of a matrix in device memory. It reads as zero outside its rows and columns.
struct MatrixView {
  Reals data;
  Index stride;
  int rows;
  int columns;

  __device__ MatrixView from(int row, int column) const {
    return {data.from(row * stride + column), stride, rows - row, columns - column};
  }

  __device__ Floats<kPatch> read(int row, int column) const {
    if (row >= rows || column >= columns) return {};
    // Every offset that leads here is a multiple of the head size, or of the tile.
    if (columns % kPatch == 0) return data.read<kPatch>(row * stride + column);
    return pack_of<kPatch>(
        [&](int i) { return column + i < columns ? data.get(row * stride + column + i) : 0; });
  }

  __device__ void write(const Patch& patch) const {
#pragma unroll
    for (int i = 0; i < kPatch * kPatch; ++i) {
      const int row = Patch::top() + i / kPatch, column = Patch::left() + i % kPatch;
      if (row < rows && column < columns) data.set(row * stride + column, patch.row[i / kPatch][i % kPatch]);
    }
  }
};

// The two factors of a product, in shared memory. Both have the summed index first, so that a thread gets
// what it needs for sixteen multiplications with two 16-byte reads.
class TilePair {
 public:
  // a b^T, for a tile of the rows of each.
  __device__ Patch dot_rows(const MatrixView& a, const MatrixView& b) {
    Patch sum{};
    for (int first = 0; first < a.columns; first += kTile) {
      const int depth = lesser(a.columns - first, kTile);
      const int row = threadIdx.x % kTile;
      for (int k = threadIdx.x / kTile * kPatch; k < depth; k += kBlock / kTile * kPatch) {
        const Floats<kPatch> of_a = a.read(row, first + k), of_b = b.read(row, first + k);
#pragma unroll
        for (int i = 0; i < kPatch; ++i) {
          left_[k + i][row] = of_a[i];
          right_[k + i][row] = of_b[i];
        }
      }
      multiply(depth, Patch::top() < a.rows && Patch::left() < b.rows, sum);
    }
    return sum;
  }

  // sum += weights b
  __device__ void add_product(const Patch& weights, const MatrixView& b, Patch& sum) {
#pragma unroll
    for (int j = 0; j < kPatch; ++j)
      store(&left_[Patch::left() + j][Patch::top()],
            pack_of<kPatch>([&](int i) { return weights.row[i][j]; }));
    multiply_by(b, sum);
  }

  // sum += weights^T b
  __device__ void add_transposed_product(const Patch& weights, const MatrixView& b, Patch& sum) {
#pragma unroll
    for (int i = 0; i < kPatch; ++i) store(&left_[Patch::top() + i][Patch::left()], weights.row[i]);
    multiply_by(b, sum);
  }

 private:
  __device__ void multiply_by(const MatrixView& b, Patch& sum) {
    const int depth = lesser(b.rows, kTile);
    for (int k = threadIdx.x / kPatchesAcross; k < depth; k += kBlock / kPatchesAcross)
      store(&right_[k][Patch::left()], b.read(k, Patch::left()));
    multiply(depth, Patch::left() < b.columns, sum);
  }

  __device__ void multiply(int depth, bool patch_exists, Patch& sum) {
    __syncthreads();
    if (!patch_exists) depth = 0;
#pragma unroll 4
    for (int k = 0; k < depth; ++k) {
      const Floats<kPatch> a = load<kPatch>(&left_[k][Patch::top()]);
      const Floats<kPatch> b = load<kPatch>(&right_[k][Patch::left()]);
#pragma unroll
      for (int i = 0; i < kPatch; ++i)
        add_to(sum.row[i], pack_of<kPatch>([&](int j) { return a[i] * b[j]; }));
    }
    __syncthreads();
  }

  // Padded, so that a column spreads over the banks.
  alignas(16) float left_[kTile][kTile + kPatch];
  alignas(16) float right_[kTile][kTile + kPatch];
};

}  // namespace trainrun::cuda
