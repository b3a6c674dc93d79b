#include <gmock/gmock.h>

#include <algorithm>

#include "tests/support/jobs.h"

namespace trainrun::testing {
namespace {

class EachModel : public ::testing::TestWithParam<TinyModel> {
 protected:
  TinyJob job_{GetParam()};
  JobResult one_process_ = job_.run();
};

INSTANTIATE_TEST_SUITE_P(, EachModel, ::testing::ValuesIn(kTinyModels),
                         [](const auto& each) { return name_of(each.param); });

// A comparison proves something only if the job clips, and if a small fault would show.
TEST_P(EachModel, IsASensitiveReference) {
  ASSERT_EQ(one_process_.losses.size(), 10) << one_process_.process;
  EXPECT_EQ(one_process_.evaluations.size(), 2);
  EXPECT_GE(std::ranges::count_if(one_process_.grad_norms, [](double x) { return x > TinyJob::kClipNorm; }),
            5);
  EXPECT_FALSE(matches(job_.run({"train.clip_grad_norm=0.2501"}), one_process_));
}

TEST_P(EachModel, WorkersMatchOneProcessOverSharedMemory) {
  for (const int workers : {2, 3, 4})
    EXPECT_TRUE(matches(job_.run({on_nodes({workers})}), one_process_)) << workers << " workers";
}

TEST_P(EachModel, WorkersMatchOneProcessOverGloo) {
  EXPECT_TRUE(matches(job_.run({on_nodes({1, 1})}), one_process_));
  EXPECT_TRUE(
      matches(job_.run({on_nodes({2, 1}), "strategy={name: allreduce, bucket_mb: 0.002}"}), one_process_));
}

TEST_P(EachModel, DelayedStreamsChangeNoBit) {
  EXPECT_TRUE(identical(job_.run({"device=delayed"}), one_process_));
  Overrides layout{on_nodes({3}), "strategy={name: allreduce, bucket_mb: 0.002}"};
  const JobResult prompt = job_.run(layout);
  layout.emplace_back("device=delayed");
  EXPECT_TRUE(identical(job_.run(layout), prompt));
}

}  // namespace
}  // namespace trainrun::testing
