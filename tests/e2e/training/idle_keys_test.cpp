#include "tests/support/jobs.h"

namespace trainrun::testing {
namespace {

TEST(IdleKeys, EvalEveryNeedsSomethingToEvaluate) {
  const JobResult result = TinyJob(TinyModel::mlp).run({"data.eval=null", "train.eval_every=2"});
  EXPECT_TRUE(fails_with(result.process, 2, {"train.eval_every", "nothing to evaluate"}));
}

}  // namespace
}  // namespace trainrun::testing
