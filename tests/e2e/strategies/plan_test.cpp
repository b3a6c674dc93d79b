#include <fmt/core.h>
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "tests/support/jobs.h"

namespace trainrun::testing {
namespace {

using ::testing::HasSubstr;
using Json = nlohmann::json;

constexpr std::int64_t kWidth = 256;
constexpr std::int64_t kLayers = 12;
constexpr std::int64_t kTokens = 8 * 32;

// Neither the host nor any data exists.
ProcessResult run_plan(int workers, const Overrides& overrides, const std::vector<std::string>& options) {
  const TempDir folder;
  std::vector<std::string> arguments =
      job_arguments(folder.write("job.yml", fmt::format(R"(
nodes: [{{host: absent.invalid, workers: {}}}]
model: {{type: gpt2, n_layer: {}, n_embd: {}, n_head: 4, n_positions: 32, vocab_size: 16}}
data: {{format: text, train: absent.txt, sequence_length: 32}}
train: {{batch_size: 8}}
)",
                                                        workers, kLayers, kWidth)),
                    overrides);
  arguments.insert(arguments.begin(), "plan");
  arguments.insert(arguments.end(), options.begin(), options.end());
  return run_trainrun(arguments);
}

Json plan(int workers, const Overrides& overrides) {
  const ProcessResult result = run_plan(workers, overrides, {"--json"});
  EXPECT_EQ(result.status, 0) << ::testing::PrintToString(overrides) << result;
  return Json::parse(result.out);
}

double sent(const Json& plan, int rank = 0) { return plan["ranks"][rank]["bytes_sent"][0]; }

TEST(Plan, CountsTheMemoryAndTrafficOfDataParallelism) {
  const Json whole = plan(4, {});
  const double bytes = 4.0 * (kLayers * (12 * kWidth + 13) + 32 + 16 + 2) * kWidth;
  EXPECT_EQ(4 * whole["parameters"].get<double>(), bytes);
  EXPECT_EQ(sent(whole), 2 * bytes * 3 / 4);
  for (const int stage : {1, 2, 3}) {
    const Json sharded = plan(4, {fmt::format("strategy={{name: zero, stage: {}}}", stage)});
    const Json& memory = sharded["ranks"][3]["memory_bytes"];
    const double slack = bytes / 100;
    EXPECT_NEAR(memory["optimizer"], 2 * bytes / 4, slack);
    EXPECT_NEAR(memory["gradients"], stage >= 2 ? bytes / 4 : bytes, slack);
    EXPECT_NEAR(memory["weights"], stage == 3 ? bytes / 4 : bytes, slack);
    EXPECT_NEAR(sent(sharded), (stage == 3 ? 3 : 2) * bytes * 3 / 4, 2 * slack);
  }
}

TEST(Plan, TensorParallelismHasTwoAllReducesInABlockEachWay) {
  const double one_more_block =
      sent(plan(2, {"strategy=tensor_parallel"})) -
      sent(plan(2, {"strategy=tensor_parallel", fmt::format("model.n_layer={}", kLayers - 1)}));
  EXPECT_EQ(one_more_block, 4 * 4 * kTokens * kWidth);
}

TEST(Plan, GivesEachScheduleItsKnownBubble) {
  const auto bubble = [](const std::string& schedule) {
    return plan(4, {"strategy={name: pipeline, micro_batches: 8, schedule: " + schedule +
                    "}"})["schedule"]["bubble"]
        .get<double>();
  };
  // The embedding and the head make the stages slightly unequal.
  EXPECT_NEAR(bubble("gpipe"), 3.0 / (8 + 3), 0.005);
  EXPECT_NEAR(bubble("1f1b"), 3.0 / (8 + 3), 0.005);
  EXPECT_NEAR(bubble("interleaved, chunks: 3"), 3.0 / (3 * 8 + 3), 0.005);
  EXPECT_NEAR(bubble("zero_bubble"), 3.0 / (3 * 8 + 3), 0.005);
}

TEST(Plan, EveryBuiltInScheduleRunsEachLayerOnceWithoutDeadlock) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 60; ++trial) {
    const int ranks = 1 + static_cast<int>(random() % 6);
    const std::array<std::string, 4> schedules{
        "gpipe", "1f1b", "zero_bubble", fmt::format("interleaved, chunks: {}", 1 + random() % (14 / ranks))};
    const Json result =
        plan(ranks, {"strategy={name: pipeline, schedule: " + schedules[std::min(trial % 6, 3)] + "}",
                     "train.micro_batch_size=1", fmt::format("train.batch_size={}", 1 + random() % 20)});
    std::size_t layers = 0;
    for (const Json& rank : result["ranks"]) layers += rank["layers"].size();
    EXPECT_EQ(layers, kLayers + 2);
  }
}

TEST(Plan, ShowsLayersAndAPicture) {
  const std::string text =
      run_plan(2, {"strategy={name: pipeline, stages: [1, 13], micro_batches: 2}", "device=cuda"}, {}).out;
  EXPECT_THAT(text, HasSubstr("absent.invalid"));
  EXPECT_THAT(text, HasSubstr("transformer.h.0 .. transformer.ln_f (13)"));
  EXPECT_THAT(text, ::testing::ContainsRegex("1  \\.*F+B+f+b+"));
}

TEST(Plan, NeedsASamplesShapeForAModelThatDoesNotGiveOne) {
  const Overrides job{"model={type: sequential, layers: [flatten, {linear: 10}]}",
                      "data={format: npy, train: {inputs: x.npy, labels: y.npy}}"};
  const ProcessResult refused = run_plan(2, job, {});
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, HasSubstr("--sample-shape"));
  EXPECT_THAT(run_plan(2, job, {"--sample-shape", "3,4"}).out, HasSubstr("Parameters: 130."));
}

TEST(Inventory, ListsPluginsOptionsAndDevices) {
  EXPECT_THAT(run_trainrun({"plugins"}).out, HasSubstr("tensor_parallel"));
  EXPECT_THAT(run_trainrun({"plugins", "zero"}).out, HasSubstr("stage (integer from 1 to 3; default 1)"));
  EXPECT_THAT(run_trainrun({"plugins", "zer"}).err, HasSubstr("'zero'"));
  EXPECT_THAT(run_trainrun({"devices"}).out, HasSubstr("cpu 0: "));
}

}  // namespace
}  // namespace trainrun::testing
