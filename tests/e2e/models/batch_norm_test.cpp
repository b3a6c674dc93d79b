// Batch norm in small passes, under a pipeline, and frozen; and the patterns that freeze.
#include <gmock/gmock.h>

#include "tests/support/jobs.h"

namespace trainrun::testing {
namespace {

using ::testing::HasSubstr;

class BatchNorm : public ::testing::Test {
 protected:
  JobResult run(Overrides overrides, const std::string& options = "{}") {
    overrides.push_back("model.layers=[{linear: {features: 9, bias: false}}, {batch_norm: " + options +
                        "}, gelu, {linear: 5}]");
    return job_.run(overrides);
  }

  TinyJob job_{TinyModel::mlp};
};

TEST_F(BatchNorm, OneSampleAtATimeIsRefused) {
  EXPECT_TRUE(fails_with(run({"train.micro_batch_size=1"}).process, 2,
                         {"batch norm '1'", "one sample", "micro_batch_size"}));
  EXPECT_TRUE(fails_with(run({"train.batch_size=1"}).process, 2, {"one sample", "'train.batch_size'"}));
  EXPECT_TRUE(fails_with(run({on_nodes({2}), "strategy={name: pipeline, micro_batches: 11}"}).process, 2,
                         {"one sample"}));
  const Overrides one_each{on_nodes({2}), "train.batch_size=2"};
  EXPECT_TRUE(fails_with(run(one_each, "{sync: false}").process, 2, {"one sample", "sync: true"}));
  EXPECT_EQ(run(one_each).process.status, 0);
  EXPECT_EQ(run({"train.micro_batch_size=1", "model.freeze=['1']"}).process.status, 0);
}

TEST_F(BatchNorm, APipelineByItselfComputesWhatOneProcessDoes) {
  const JobResult staged = run({on_nodes({2}), "strategy=pipeline"});
  EXPECT_TRUE(matches(staged, run({})));
  EXPECT_THAT(staged.process.err, HasSubstr("Batch norm needs the whole batch"));
}

// The 47 samples leave one for the third step.
TEST_F(BatchNorm, ALastBatchOfOneSampleTrainsOnTheRunningStatistics) {
  const JobResult before = run({"train.batch_size=23", "train.steps=2"});
  const JobResult after = run({"train.batch_size=23", "train.steps=3"});
  ASSERT_EQ(after.process.status, 0) << after.process;
  for (const std::string name : {"1.running_mean", "1.running_var"})
    EXPECT_EQ(after.weights.at(name), before.weights.at(name));
  EXPECT_NE(after.weights.at("0.weight"), before.weights.at("0.weight"));
  EXPECT_TRUE(matches(run({"train.batch_size=23", "train.steps=3", on_nodes({2})}), after));
}

// With its first statistics and no epsilon to speak of, a frozen batch norm is the identity, as a dropout of
// 0 is.
TEST_F(BatchNorm, AFrozenOneUsesItsStatisticsAndKeepsThem) {
  const JobResult plain =
      job_.run({"model.layers=[{linear: {features: 9, bias: false}}, {dropout: 0}, gelu, {linear: 5}]"});
  for (const std::string patterns : {"['1']", "[1.weight, 1.bias]"}) {
    const JobResult frozen = run({"model.freeze=" + patterns}, "{eps: 1e-12}");
    ASSERT_EQ(frozen.process.status, 0) << frozen.process;
    EXPECT_EQ(frozen.weights.at("1.running_mean"), std::vector<float>(9, 0));
    EXPECT_EQ(frozen.weights.at("1.running_var"), std::vector<float>(9, 1));
    EXPECT_LT(relative_error(frozen.losses, plain.losses), 1e-5);
    EXPECT_LT(relative_error(frozen.weights.at("0.weight"), plain.weights.at("0.weight")), 1e-5);
  }
}

TEST_F(BatchNorm, ItsStatisticsCanBeFrozenAlone) {
  const std::string freeze = "model.freeze=['*.running_*']";
  const JobResult result = run({freeze});
  EXPECT_EQ(result.weights.at("1.running_var"), std::vector<float>(9, 1));
  EXPECT_NE(result.weights.at("1.weight"), std::vector<float>(9, 1));
  for (const std::string strategy : {"pipeline", "tensor_parallel", "{name: zero, stage: 3}"})
    EXPECT_TRUE(matches(run({freeze, on_nodes({2}), "strategy=" + strategy}), result)) << strategy;
}

TEST_F(BatchNorm, TrainIsTheOppositeOfFreeze) {
  const JobResult expected = run({"model.freeze=['0', '1', 3.bias]"});
  EXPECT_TRUE(identical(run({"model.train=[3.weight]"}), expected));
  EXPECT_TRUE(identical(run({"model.freeze=['*', 3.bias]", "model.train=['3']"}), expected));
  EXPECT_TRUE(
      fails_with(run({"model.freeze=['3']", "model.train=['3']"}).process, 2, {"both match '3.weight'"}));
}

TEST(BatchShare, IsRefusedWhereNoBatchIsSplit) {
  const JobResult result =
      TinyJob(TinyModel::mlp)
          .run({"nodes=[{host: localhost, batch_share: 3}, {host: localhost}]", "strategy=pipeline"});
  EXPECT_TRUE(fails_with(result.process, 2, {"batch_share", "does not split"}));
}

}  // namespace
}  // namespace trainrun::testing
