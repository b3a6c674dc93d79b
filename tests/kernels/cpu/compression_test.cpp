#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "kernels/cpu/cpu_kernel.h"

namespace trainrun::cpu {
namespace {

void run(const KernelSpec& spec, std::vector<void*> buffers) {
  const CpuKernel kernel(spec, 1);
  std::vector<std::byte> workspace(kernel.workspace_bytes());
  buffers.push_back(workspace.data());
  kernel.run(buffers.data());
}

TEST(TopK, KeepsWhatAStableSortPutsFirst) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const int count = 1 + static_cast<int>(random() % 50), kept = 1 + static_cast<int>(random() % count);
    std::vector<float> x(count), values(kept);
    for (float& each : x) each = static_cast<float>(random() % 9) - 4;
    std::vector<int> expected(count), places(kept);
    std::iota(expected.begin(), expected.end(), 0);
    std::ranges::stable_sort(expected, {}, [&](int at) { return -std::abs(x[at]); });
    expected.resize(kept);
    std::ranges::sort(expected);
    run({"top_k", {}, {{DType::f32, {count}}}, {{DType::f32, {kept}}, {DType::i32, {kept}}}},
        {x.data(), values.data(), places.data()});
    ASSERT_EQ(places, expected);
    for (int at = 0; at < kept; ++at) ASSERT_EQ(values[at], x[places[at]]);
  }
}

TEST(Orthonormalize, GivesUnitRowsAtRightAnglesAndZeroesDependentOnes) {
  std::vector<float> rows{3, 4, 0, 6, 8, 0, 7, 1, 0, 0, 0, 1e-30F};
  run({"orthonormalize", {}, {}, {{DType::f32, {4, 3}}}}, {rows.data()});
  EXPECT_THAT(rows, ::testing::Pointwise(::testing::FloatNear(1e-6),
                                         std::vector<float>{0.6, 0.8, 0, 0, 0, 0, 0.8, -0.6, 0, 0, 0, 1}));
}

}  // namespace
}  // namespace trainrun::cpu
