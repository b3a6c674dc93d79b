#include <fmt/core.h>
#include <gmock/gmock.h>

#include "tests/support/jobs.h"

namespace trainrun::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

// Kinks everywhere, and a bias before batch norm, whose true gradient is zero.
const char* const kRoughLayers =
    "model.layers=[{conv2d: {channels: 24, kernel: 3, padding: 1}}, batch_norm, relu, {max_pool: 2}, "
    "{conv2d: {channels: 24, kernel: 3, padding: 1}}, relu, {max_pool: 2}, flatten, {linear: 32}, relu, "
    "{linear: 5}]";

ProcessResult verify(const TinyJob& job, int workers, const std::string& strategy, Overrides overrides = {}) {
  overrides.insert(overrides.end(), {on_nodes({workers}), "strategy=" + strategy});
  std::vector<std::string> arguments = job_arguments(job.file(), overrides);
  arguments.insert(arguments.begin(), "verify");
  const TempDir scratch;
  ProcessOptions options = with_test_modules();
  options.environment["TMPDIR"] = options.directory = scratch.path();
  ProcessResult result = run_trainrun(arguments, options);
  EXPECT_TRUE(std::filesystem::is_empty(scratch.path())) << result;
  return result;
}

TEST(Verify, PassesEveryKindOfModelInThreeDimensions) {
  for (const TinyModel model : kTinyModels) {
    const ProcessResult result =
        verify(TinyJob(model), 8,
               "[{name: zero, stage: 3}, {name: pipeline, size: 2}, {name: tensor_parallel, size: 2}]",
               {"optimizer={type: adamw}", "device=delayed"});
    EXPECT_EQ(result.status, 0) << name_of(model) << result;
    EXPECT_THAT(result.out, HasSubstr("computes what one process does"));
  }
}

TEST(Verify, NamesTheGradientThatAPluginScalesDropsOrSkips) {
  const TinyJob job(TinyModel::cnn);
  for (const std::string fault : {"scale", "drop", "skip"}) {
    const ProcessResult result =
        verify(job, 2, "{name: faulty, tensor: 4.weight, from_step: 2, fault: " + fault + "}",
               {kRoughLayers, "optimizer={type: adam}"});
    EXPECT_EQ(result.status, 1) << result;
    EXPECT_THAT(result.out, HasSubstr("at step 2, the gradient of '4.weight' differs")) << fault;
  }
}

TEST(Verify, NamesAWrongUpdateAndAReplicaThatDrifts) {
  const TinyJob job(TinyModel::mlp);
  EXPECT_THAT(verify(job, 3, "{name: faulty, tensor: 3.bias, fault: shrink}", {"optimizer.lr=1e-4"}).out,
              HasSubstr("at step 1, the updated '3.bias' differs"));
  EXPECT_THAT(verify(job, 3, "{name: faulty, tensor: 3.bias, fault: drift}").out,
              HasSubstr("after step 1, the replicas of '3.bias' differ"));
}

TEST(Verify, RaisesNoFalseAlarmInFiftySeeds) {
  const TinyJob job(TinyModel::cnn);
  constexpr std::array kStrategies{"allreduce", "tensor_parallel", "{name: zero, stage: 2}", "pipeline"};
  for (int seed = 0; seed < 50; ++seed) {
    const ProcessResult result = verify(job, 2 + seed % 3 / 2, kStrategies[seed % kStrategies.size()],
                                        {kRoughLayers, "optimizer={type: adagrad}", "train.batch_size=47",
                                         fmt::format("train.seed={}", seed)});
    EXPECT_EQ(result.status, 0) << "seed " << seed << result;
  }
}

TEST(Verify, AllowsForLowerPrecision) {
  const TinyJob job(TinyModel::gpt2);
  EXPECT_EQ(verify(job, 2, "tensor_parallel", {"train.precision=bf16"}).status, 0);
  EXPECT_EQ(
      verify(job, 2, "{name: faulty, tensor: transformer.ln_f.bias, fault: skip}", {"train.precision=bf16"})
          .status,
      1);
}

TEST(Verify, OnlyMeasuresAnInexactStrategy) {
  const ProcessResult result = verify(TinyJob(TinyModel::mlp), 2, "unreduced");
  EXPECT_EQ(result.status, 0) << result;
  EXPECT_THAT(result.out, ContainsRegex("\n +1 +[^ ]+ +[1-9].[0-9]e-01 .* differ, first in '0.weight'"));
  EXPECT_THAT(result.out, HasSubstr("'unreduced' declares itself inexact"));
}

TEST(Verify, RefusesABadJob) {
  EXPECT_EQ(verify(TinyJob(TinyModel::mlp), 2, "{name: zero, stage: 4}").status, 2);
}

}  // namespace
}  // namespace trainrun::testing
