#include "core/comm/reduce.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "kernels/bfloat16.h"

namespace trainrun::comm {
namespace {

constexpr int kCount = 1003;

template <typename T>
std::vector<T> reduced(DType dtype, Reduction reduction, const std::vector<std::vector<T>>& inputs) {
  std::vector<const std::byte*> sources(inputs.size());
  std::ranges::transform(inputs, sources.begin(),
                         [](const auto& input) { return std::as_bytes(std::span(input)).data(); });
  std::vector<T> result(kCount);
  reduce(dtype, reduction, sources, kCount * sizeof(T), reinterpret_cast<std::byte*>(result.data()));
  return result;
}

template <typename Check>
void for_each_instruction_set(const Check& check) {
  for (std::int64_t left = hwy::SupportedTargets(); left != 0; left &= left - 1) {
    hwy::SetSupportedTargetsForTest(left);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Reduce, SumsGoFromFirstToLastAndRoundToNearestEven) {
  std::mt19937 random(1);
  std::vector<std::vector<float>> floats(3);
  std::vector<std::vector<BFloat16>> halves(3);
  for (int i = 0; i < 3 * kCount; ++i) {
    floats[i % 3].push_back(std::normal_distribution<float>()(random));
    halves[i % 3].push_back(to_bfloat16(floats[i % 3].back()));
  }
  for_each_instruction_set([&] {
    const auto float_sums = reduced(DType::f32, Reduction::sum, floats);
    const auto half_sums = reduced(DType::bf16, Reduction::sum, halves);
    for (int i = 0; i < kCount; ++i) {
      ASSERT_EQ(float_sums[i], floats[0][i] + floats[1][i] + floats[2][i]);
      const float sum = to_float(halves[0][i]) + to_float(halves[1][i]) + to_float(halves[2][i]);
      ASSERT_EQ(half_sums[i].bits, to_bfloat16(sum).bits);
    }
  });
}

TEST(Reduce, ANanFromAnyMemberSurvivesEveryReduction) {
  std::vector floats(3, std::vector(kCount, 1.0F));
  std::vector halves(3, std::vector(kCount, to_bfloat16(1)));
  for (int i = 0; i < kCount; ++i) {
    floats[i % 3][i] = NAN;
    halves[i % 3][i] = {0x7fff};
  }
  for_each_instruction_set([&] {
    for (const Reduction reduction : {Reduction::sum, Reduction::max, Reduction::min}) {
      for (const float value : reduced(DType::f32, reduction, floats)) ASSERT_TRUE(std::isnan(value));
      for (const auto value : reduced(DType::bf16, reduction, halves))
        ASSERT_TRUE(std::isnan(to_float(value)));
    }
  });
}

}  // namespace
}  // namespace trainrun::comm
