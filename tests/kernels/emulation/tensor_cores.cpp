// The copies and products of kernels/cuda/ops/tensor_cores.cuh, as late as a GPU may finish them.

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <vector>

#include "tests/kernels/emulation/thread_block.h"

namespace trainrun::cuda {
namespace {

constexpr int kSide = 64;
using Row = std::array<float, kSide>;
using Sums = std::array<float, 32>;
using Work = std::vector<std::function<void()>>;

struct Unfinished {
  Work copies;
  Work open_products;
  std::deque<Work> closed_products;
  // What the registers of a running product held before it.
  std::map<float*, Sums> sums;
};

Unfinished& unfinished() {
  static std::array<Unfinished, 128> of_thread;
  return of_thread.at(threadIdx.x);
}

int row_of(int i) { return static_cast<int>(threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4) + i / 2 % 2 * 8; }
int column_of(int i, unsigned thread) { return i / 4 * 8 + static_cast<int>(thread % 4) * 2 + i % 2; }

float element(const BFloat16* panel, int row, int column) {
  return to_float(panel[row * kSide + (column / 8 ^ row % 8) * 8 + column % 8]);
}

// term(i, k) is one of the products that element i sums.
template <typename Term>
void start_sums(float* registers, bool adds, Term term) {
  Unfinished& own = unfinished();
  const auto [entry, is_new] = own.sums.try_emplace(registers);
  if (is_new && adds) std::copy_n(registers, entry->second.size(), entry->second.begin());
  std::fill_n(registers, entry->second.size(), NAN);
  own.open_products.emplace_back([registers, term, &sums = entry->second] {
    for (int i = 0; i < std::ssize(sums); ++i) {
      for (int k = 0; k < kSide; ++k) sums[i] += term(i, k);
      registers[i] = sums[i];
    }
  });
}

}  // namespace

void start_copy(void* target, const void* source, bool exists) {
  constexpr std::size_t kBytes = 16;
  std::memset(target, 0xFF, kBytes);
  unfinished().copies.emplace_back([=] {
    std::memset(target, 0, kBytes);
    if (exists) std::memcpy(target, source, kBytes);
  });
}

void finish_copies() {
  for (const auto& copy : unfinished().copies) copy();
  unfinished().copies.clear();
}

void start_dot_rows(float (&sums)[32], const BFloat16* a, const BFloat16* b, bool adds) {
  start_sums(sums, adds, [=](int i, int k) {
    return element(a, row_of(i), k) * element(b, column_of(i, threadIdx.x), k);
  });
}

void start_product(float (&sums)[32], std::uint32_t (&a)[16], const BFloat16* b, bool /*is_first*/) {
  std::array<Row, 2> rows{};
  for (int distance = 0; distance < 4; ++distance) {
    for (int i = 0; i < 32; i += 2) {
      const std::uint32_t pair = distance == 0 ? a[i / 2] : __shfl_xor_sync(~0U, a[i / 2], distance);
      float* place = &rows[i / 2 % 2][column_of(i, threadIdx.x ^ distance)];
      place[0] = __uint_as_float(pair << 16);
      place[1] = __uint_as_float(pair & 0xffff0000U);
    }
  }
  start_sums(sums, true,
             [=](int i, int k) { return rows[i / 2 % 2][k] * element(b, k, column_of(i, threadIdx.x)); });
}

void close_products() {
  Unfinished& own = unfinished();
  own.closed_products.push_back(std::move(own.open_products));
  own.open_products.clear();
}

void finish_products_but(std::size_t left) {
  Unfinished& own = unfinished();
  for (; own.closed_products.size() > left; own.closed_products.pop_front()) {
    for (const auto& product : own.closed_products.front()) product();
  }
  if (left == 0) own.sums.clear();
}

}  // namespace trainrun::cuda
