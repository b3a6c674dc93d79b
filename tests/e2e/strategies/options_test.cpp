#include <gmock/gmock.h>

#include "tests/support/jobs.h"

namespace trainrun::testing {
namespace {

using ::testing::HasSubstr;

void expect_match(TinyModel model, int workers, const std::string& strategy, Overrides shared = {}) {
  TinyJob job(model);
  const JobResult expected = job.run(shared);
  shared.insert(shared.end(), {on_nodes({workers}), "strategy=" + strategy, "device=delayed"});
  EXPECT_TRUE(matches(job.run(shared), expected)) << strategy;
}

// The message of a job that is refused before any rank starts.
std::string refusal(TinyJob& job, int workers, const std::string& strategy) {
  const JobResult result = job.run({on_nodes({workers}), "strategy=" + strategy});
  EXPECT_EQ(result.process.status, 2) << result.process.err;
  EXPECT_FALSE(std::filesystem::exists(result.folder));
  return result.process.err;
}

std::string with_schedule(const TinyJob& job, const std::string& text) {
  return "{name: pipeline, schedule_file: " + job.folder().write("schedule.txt", text).string() + "}";
}

TEST(Pipeline, TakesFewerMicroBatchesThanStages) {
  for (const std::string schedule : {"1f1b", "zero_bubble", "interleaved"}) {
    expect_match(TinyModel::gpt2, 3, "{name: pipeline, micro_batches: 1, schedule: " + schedule + "}");
  }
}

TEST(Pipeline, TakesStagesByHandOrByMemory) {
  // Llama's rotary angles pass from the first stage to the last through one that does not use them all.
  expect_match(TinyModel::llama, 4, "{name: pipeline, stages: [1, 3, 1, 1]}");
  expect_match(TinyModel::gpt2, 3, "{name: pipeline, balance: memory}", {"train.recompute=true"});
}

TEST(Pipeline, RunsAScheduleFromAFile) {
  TinyJob job(TinyModel::gpt2);
  const std::string strategy =
      with_schedule(job,
                    "\xEF\xBB\xBF# A V: the first and the last chunk share a rank.\r\n"
                    "0F0 0F1 2F0 2I0 2F1 2B1 2W0 0B0 0B1\r\n\r\n"
                    "1F0, 1F1, 1I0, 1I1, 1W1, 1W0\r\n");
  EXPECT_TRUE(matches(job.run({on_nodes({2}), "strategy=" + strategy}), job.run()));
}

TEST(Pipeline, RefusesASchedulesFaults) {
  TinyJob job(TinyModel::mlp);
  const auto refused = [&](const std::string& text) { return refusal(job, 2, with_schedule(job, text)); };
  EXPECT_THAT(refused("F0 B0 F1 B1\nF1 F0 B0 B1\n"), HasSubstr("deadlock: rank 0 cannot run 0B0 before 1B0"));
  EXPECT_THAT(refused("F0 B0\rF0 I0\r"), HasSubstr("1W0 is missing"));
  EXPECT_THAT(refused("F0 B0\nF0 F0 B0\n"), HasSubstr("schedule.txt:2: 1F0 repeats"));
  EXPECT_THAT(refused("F0 X0\nF0 B0\n"), HasSubstr("schedule.txt:1: 'X0' is not an action"));
  EXPECT_THAT(refused("F0 B0\n"), HasSubstr("1 lines of actions for 2 ranks"));
}

TEST(Pipeline, RefusesStagesThatDoNotFitTheModel) {
  TinyJob job(TinyModel::gpt2);
  EXPECT_THAT(refusal(job, 7, "pipeline"), HasSubstr("6 layers cannot fill 7 chunks"));
  EXPECT_THAT(refusal(job, 2, "{name: pipeline, stages: [1, 2]}"),
              HasSubstr("add up to the model's 6 layers"));
}

TEST(TensorParallel, FollowsOverrides) {
  expect_match(
      TinyModel::gpt2, 2,
      "{name: tensor_parallel, row: ['*.c_fc'], column: ['*.mlp.c_proj'], replicate: ['*.1.attn.c_*']}");
  expect_match(TinyModel::llama, 3,
               "{name: tensor_parallel, replicate: [lm_head, '*.up_proj'], column: ['*']}");
}

TEST(TensorParallel, RefusesWithTheSizesThatWouldWork) {
  TinyJob job(TinyModel::llama);
  EXPECT_THAT(refusal(job, 4, "tensor_parallel"), HasSubstr("Use a 'size' of at most 3"));
  EXPECT_THAT(refusal(job, 2, "{name: tensor_parallel, row: [nothing]}"),
              HasSubstr("'nothing' in 'row' matches no layer"));
}

TEST(Strategies, KeepBatchNormRight) {
  // The same micro-batches as one process has, since batch norm depends on them.
  for (const std::string strategy : {"tensor_parallel", "{name: pipeline, schedule: zero_bubble}"}) {
    expect_match(TinyModel::resnet, 3, strategy, {"train.micro_batch_size=6"});
  }
  expect_match(TinyModel::resnet, 3, "{name: zero, stage: 3}");
  EXPECT_THAT(TinyJob(TinyModel::resnet)
                  .run({on_nodes({2}), "strategy={name: pipeline, micro_batches: 8}"})
                  .process.err,
              HasSubstr("batch norm sees only 2 of"));
}

TEST(Strategies, HandleFrozenWeightsAndRecomputation) {
  const Overrides shared{"model.freeze=['transformer.w*', '*.h.0.*', '*.ln_2.*']", "train.recompute=true",
                         "optimizer.momentum=0.9"};
  for (const std::string strategy : {"zero", "{name: zero, stage: 3}", "{name: pipeline, stages: [2, 4]}",
                                     "{name: tensor_parallel, sequence_parallel: true}"}) {
    expect_match(TinyModel::gpt2, 2, strategy, shared);
  }
}

TEST(Strategies, MatchWithoutClipping) {
  expect_match(TinyModel::gpt2, 8,
               "[{name: zero, stage: 2}, {name: pipeline, size: 2}, {name: tensor_parallel, size: 2}]",
               {"train.clip_grad_norm=0"});
}

TEST(Strategies, RefuseCombinationsThatCannotWork) {
  TinyJob job(TinyModel::gpt2);
  EXPECT_THAT(refusal(job, 4, "[pipeline, {name: pipeline, size: 2}]"),
              HasSubstr("second strategy that schedules"));
  EXPECT_THAT(refusal(job, 4, "[tensor_parallel, {name: zero, size: 2}]"),
              HasSubstr("List that strategy first"));
  EXPECT_THAT(refusal(job, 4, "[zero, {name: zero, size: 2}]"), HasSubstr("an inner strategy has sharded"));
  EXPECT_THAT(refusal(job, 4, "[tensor_parallel, {name: tensor_parallel, size: 2}]"),
              HasSubstr("a second time"));
}

}  // namespace
}  // namespace trainrun::testing
