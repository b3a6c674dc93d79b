#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "tests/support/jobs.h"

namespace trainrun::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<int> hook_calls(const JobResult& result) {
  std::vector<int> calls;
  std::istringstream lines(read_text(result.folder / "metrics.jsonl"));
  for (std::string line; std::getline(lines, line);) {
    const auto event = nlohmann::json::parse(line);
    if (event.at("event") == "step") calls.push_back(event.at("counting.calls"));
  }
  return calls;
}

TEST(Replay, RecordsTheSecondStepOnlyIfEveryStrategyAllows) {
  TinyJob job(TinyModel::mlp);
  const auto run = [&](Overrides overrides) {
    overrides.insert(overrides.begin(), {"train.steps=4", "device=delayed", "strategy=counting"});
    return job.run(overrides);
  };
  const JobResult replayed = run({});
  EXPECT_THAT(hook_calls(replayed), ElementsAre(1, 2, 2, 2));
  for (const char* obstacle :
       {"train.replay=false", "device=cpu", "strategy=[counting, {name: unreduced, size: 1}]"}) {
    const JobResult enqueued = run({obstacle});
    EXPECT_THAT(hook_calls(enqueued), ElementsAre(1, 2, 3, 4)) << obstacle;
    EXPECT_TRUE(identical(replayed, enqueued)) << obstacle;
  }
}

// The learning rate, Adam's corrections, dropout and the short batch all change under the recording.
TEST(Replay, FollowsWhatChangesFromStepToStep) {
  TinyJob job(TinyModel::gpt2);
  Overrides layout{on_nodes({2}), "optimizer={type: adamw, schedule: {type: cosine, warmup_steps: 4}}"};
  const JobResult enqueued = job.run(layout);
  layout.emplace_back("device=delayed");
  EXPECT_TRUE(identical(job.run(layout), enqueued));
}

ProcessResult check_without_gpus(const Overrides& overrides) {
  const TinyJob job(TinyModel::mlp);
  std::vector<std::string> arguments = job_arguments(job.file(), overrides);
  arguments.insert(arguments.begin(), "check");
  return run_trainrun(arguments, {.environment = {{"CUDA_VISIBLE_DEVICES", ""}}});
}

constexpr const char* kCause =
    "(this build of trainrun has no cuda back end|no NVIDIA driver|.* leaves no GPU)";

TEST(Device, AutoSaysWhatItChoseAndWhy) {
  const ProcessResult result = check_without_gpus({"device=auto"});
  EXPECT_EQ(result.status, 0) << result;
  EXPECT_THAT(result.out, ::testing::ContainsRegex(std::string("The device is cpu, since ") + kCause));
  EXPECT_THAT(check_without_gpus({"device=cpu"}).out, ::testing::Not(HasSubstr("The device is")));
}

TEST(Device, CudaWithoutAGpuIsAnErrorThatGivesTheCause) {
  const ProcessResult result = check_without_gpus({"device=cuda"});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, ::testing::ContainsRegex(std::string("is cuda, but ") + kCause));
}

// Each step moves a weight by far less than bf16 resolves, so only fp32 masters can add the steps up.
TEST(MasterWeights, KeepUpdatesThatBf16WouldLose) {
  TinyJob job(TinyModel::mlp);
  const auto movement =
      [&, start = job.run({"train.steps=0"}).weights.at("0.weight")](const std::string& precision) {
        std::vector<float> moved =
            job.run({"optimizer.lr=1e-4", "train.precision=" + precision}).weights.at("0.weight");
        for (std::size_t i = 0; i < moved.size(); ++i) moved[i] -= start[i];
        return moved;
      };
  EXPECT_LT(relative_error(movement("bf16"), movement("fp32")), 0.05);
}

}  // namespace
}  // namespace trainrun::testing
