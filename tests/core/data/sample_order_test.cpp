#include "core/data/sample_order.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

namespace trainrun {
namespace {

std::vector<std::int64_t> order(std::int64_t size, std::uint64_t seed, std::int64_t epoch) {
  std::vector<std::int64_t> indices(size);
  for (std::int64_t i = 0; i < size; ++i) indices[i] = shuffled_index(i, size, seed, epoch);
  return indices;
}

TEST(SampleOrder, IsAPermutationAtEverySize) {
  for (const std::int64_t size : {1, 2, 3, 7, 255, 256, 257, 512, 513, 1000, 60000}) {
    auto indices = order(size, 1, 2);
    std::sort(indices.begin(), indices.end());
    for (std::int64_t i = 0; i < size; ++i) ASSERT_EQ(indices[i], i) << size;
  }
  constexpr std::int64_t kHuge = (1LL << 62) + 5;
  EXPECT_LT(static_cast<std::uint64_t>(shuffled_index(kHuge - 1, kHuge, 1, 0)), kHuge);
}

TEST(SampleOrder, DependsOnSeedAndEpochAlone) {
  EXPECT_EQ(order(100, 1, 2), order(100, 1, 2));
  EXPECT_NE(order(100, 1, 2), order(100, 2, 2));
  EXPECT_NE(order(100, 1, 2), order(100, 1, 3));
}

TEST(SampleOrder, AllOrdersOfFourSamplesAreEquallyLikely) {
  std::map<std::vector<std::int64_t>, int> counts;
  for (int epoch = 0; epoch < 2400; ++epoch) ++counts[order(4, 7, epoch)];
  ASSERT_EQ(counts.size(), 24U);
  double chi_square = 0;
  for (const auto& [indices, count] : counts) chi_square += std::pow(count - 100, 2) / 100;
  EXPECT_LT(chi_square, 49.7);  // the 99.9th percentile with 23 degrees of freedom
}

TEST(SampleOrder, NeighboursAreAsFarApartAsRandomPairs) {
  const auto indices = order(30000, 1, 0);
  std::int64_t total = 0;
  for (std::size_t i = 1; i < indices.size(); ++i) total += std::abs(indices[i] - indices[i - 1]);
  EXPECT_NEAR(total / 29999.0, 30000 / 3.0, 200);
}

}  // namespace
}  // namespace trainrun
