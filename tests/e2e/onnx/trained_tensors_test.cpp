// Which tensors of a file are trained, and graphs that compute with their weights.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tests/support/onnx_job.h"

namespace trainrun::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;

std::vector<double> pytorch_losses(const std::string& model) {
  return nlohmann::json::parse(read_text(onnx_fixtures() / "losses.json")).at(model);
}

TEST(OnnxTrainedTensors, TheRecordOutlivesTrainingAndEveryLayout) {
  OnnxJob job("mixed");
  const JobResult half = job.run({"train.steps=6"});
  const JobResult rest = job.run({"model.from=" + half.folder.string(), "train.steps=4"});
  const std::vector<double> expected = pytorch_losses("mixed");
  EXPECT_THAT(rest.losses, Pointwise(DoubleNear(1e-4), std::vector(expected.begin() + 6, expected.end())))
      << rest.process;
  EXPECT_EQ(run_trainrun({"eval", half.folder}).status, 0);
  for (const std::string strategy : {"{name: zero, stage: 3}", "tensor_parallel", "pipeline"})
    EXPECT_TRUE(matches(job.run({"train.steps=6", on_nodes({2}), "strategy=" + strategy}), half)) << strategy;
}

TEST(OnnxTrainedTensors, TheJobOverridesTheRecord) {
  OnnxJob job("mixed_unoptimized");
  const Overrides choice{"model.train=[sines]", "model.freeze=[temperature, head]"};
  const JobResult start = job.run({"train.steps=0"});
  const JobResult trained = job.run(choice);
  ASSERT_EQ(trained.process.status, 0) << trained.process;
  const JobResult written = job.run({"model.from=" + trained.folder.string(), "train.steps=0"});
  for (const std::string name : {"temperature", "head.weight"})
    EXPECT_EQ(written.weights.at(name), start.weights.at(name));
  for (const std::string name : {"sines", "spread"})
    EXPECT_NE(written.weights.at(name), start.weights.at(name));
}

// The exporters have transposed and renamed the weights of `first` and `second`, and one of them has merged
// the two.
TEST(OnnxTrainedTensors, PatternsMatchTheNamesInTheModel) {
  OnnxJob plain("mixed_unoptimized"), optimized("mixed"), folded("mixed_folded");
  for (const std::string layer : {"first", "second.weight"}) {
    const std::string freeze = "model.freeze=[" + layer + "]";
    const JobResult result = optimized.run({freeze});
    EXPECT_LT(relative_error(result.grad_norms, plain.run({freeze}).grad_norms), 1e-5) << result.process;
  }
  const Tensors start = folded.run({"model.train=['*']", "train.steps=0"}).weights;
  const JobResult trained = folded.run({"model.freeze=['*']", "model.train=[second]"});
  const auto is_changed = [&](const auto& entry) { return entry.second != start.at(entry.first); };
  EXPECT_EQ(std::ranges::count_if(trained.weights, is_changed), 2) << trained.process;
}

TEST(OnnxTrainedTensors, WithoutARecordItAsksWithLinesToPaste) {
  OnnxJob job("mixed_traced");
  EXPECT_TRUE(fails_with(job.run({"model.freeze=[head]"}).process, 2,
                         {"mixed_traced.onnx", "'sines' of shape [7, 6]", "'model.train'", "'model.freeze'",
                          "\n  freeze: ['head', 'spread', 'temperature']\n  train: ['sines']"}));
  const JobResult answered = job.run({"model.freeze=[sines]", "model.train=[spread, temperature]"});
  EXPECT_THAT(answered.losses, Pointwise(DoubleNear(1e-4), pytorch_losses("mixed_traced")))
      << answered.process;
  EXPECT_EQ(run_trainrun({"eval", answered.folder}).status, 0);
  EXPECT_TRUE(fails_with(job.run({"model.train=['*', nothing]"}).process, 2,
                         {"model.train", "matches no parameter"}));
}

TEST(OnnxWeightArithmetic, AnExpansionMayHaveTheSizeOfTheTracedBatch) {
  const Overrides all{"model.train=[zeros]", "model.untie=false"};
  OnnxJob plain("not_expanded");
  const JobResult expected = plain.run(all);
  for (const std::string model : {"expanded", "expanded_fixed"})
    EXPECT_TRUE(matches(OnnxJob(model).run(all), expected)) << model;
}

TEST(OnnxWeightArithmetic, GradientsOfBothPrecisionsMeetInBf16) {
  OnnxJob job("gated");
  const JobResult exact = job.run({"model.train=[zeros]"});
  const JobResult rounded = job.run({"model.train=[zeros]", "train.precision=bf16"});
  ASSERT_EQ(rounded.process.status, 0) << rounded.process;
  EXPECT_LT(relative_error(rounded.losses, exact.losses), 0.02);
  // These start at zero, so they are the sum of their gradients.
  EXPECT_LT(relative_error(rounded.weights.at("zeros"), exact.weights.at("zeros")), 0.05);
}

}  // namespace
}  // namespace trainrun::testing
