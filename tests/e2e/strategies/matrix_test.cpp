// Every layout against one process. By default each layout meets two of the models, one on each back end;
// with TRAINRUN_FULL_MATRIX set, it meets all of them on both.
#include <fmt/core.h>

#include <cstdlib>

#include "tests/support/jobs.h"

namespace trainrun::testing {
namespace {

struct Layout {
  std::string name;
  std::string strategy;
  std::vector<int> workers;  // by node
  int number = 0;
};

std::vector<Layout> layouts() {
  std::vector<Layout> all;
  for (const int ranks : {2, 3}) {
    const auto add = [&](const std::string& name, const std::string& strategy) {
      all.push_back({fmt::format("{}_on_{}", name, ranks), strategy, {ranks}});
    };
    for (const int stage : {1, 2, 3})
      add(fmt::format("zero{}", stage), fmt::format("{{name: zero, stage: {}}}", stage));
    for (const std::string schedule : {"gpipe", "1f1b", "interleaved", "zero_bubble"}) {
      add(schedule, fmt::format("{{name: pipeline, schedule: {}}}", schedule));
    }
    add("tensor_parallel", "tensor_parallel");
    add("sequence_parallel", "{name: tensor_parallel, sequence_parallel: true}");
  }
  const auto add_mesh = [&](const std::string& name, const std::vector<std::string>& axes,
                            std::vector<int> workers) {
    std::string list;
    for (const std::string& axis : axes) list += fmt::format("{{size: 2, name: {}}},", axis);
    all.push_back({name, "[" + list + "]", std::move(workers)});
  };
  const std::string sequence = "tensor_parallel, sequence_parallel: true";
  add_mesh("allreduce_pipeline", {"allreduce", "pipeline"}, {4});
  add_mesh("allreduce_tensor", {"allreduce", "tensor_parallel"}, {2, 2});
  add_mesh("zero1_pipeline", {"zero", "pipeline, schedule: gpipe"}, {4});
  add_mesh("zero2_pipeline", {"zero, stage: 2", "pipeline, schedule: zero_bubble"}, {4});
  add_mesh("zero3_pipeline", {"zero, stage: 3", "pipeline, schedule: interleaved"}, {3, 1});
  add_mesh("zero1_tensor", {"zero", sequence}, {4});
  add_mesh("zero3_tensor", {"zero, stage: 3", "tensor_parallel"}, {4});
  add_mesh("pipeline_allreduce", {"pipeline", "allreduce"}, {2, 2});
  add_mesh("pipeline_zero1", {"pipeline", "zero"}, {4});
  add_mesh("pipeline_zero3", {"pipeline", "zero, stage: 3"}, {4});
  add_mesh("pipeline_tensor", {"pipeline", "tensor_parallel"}, {2, 2});
  add_mesh("zero1_allreduce", {"allreduce", "zero"}, {2, 2});
  add_mesh("zero3_allreduce", {"allreduce", "zero, stage: 3"}, {2, 2});
  add_mesh("allreduce_pipeline_tensor", {"allreduce", "pipeline, schedule: interleaved", sequence}, {8});
  add_mesh("zero1_pipeline_tensor", {"zero", "pipeline", "tensor_parallel"}, {4, 4});
  add_mesh("zero3_pipeline_tensor", {"zero, stage: 3", "pipeline, schedule: zero_bubble", sequence}, {8});
  for (int number = 0; number < std::ssize(all); ++number) all[number].number = number;
  return all;
}

class StrategyMatrix : public ::testing::TestWithParam<Layout> {};

TEST_P(StrategyMatrix, MatchesOneProcess) {
  constexpr std::array kModels{TinyModel::mlp, TinyModel::gpt2, TinyModel::cnn, TinyModel::llama};
  const Layout& layout = GetParam();
  const bool full = std::getenv("TRAINRUN_FULL_MATRIX") != nullptr;
  for (int turn = 0; turn < (full ? 4 : 2); ++turn) {
    const TinyModel model = kModels[(layout.number + turn) % kModels.size()];
    TinyJob job(model);
    const JobResult expected = job.run();
    for (int side = 0; side < (full ? 2 : 1); ++side) {
      const std::string device = (turn + side) % 2 == 0 ? "device=cpu" : "device=delayed";
      EXPECT_TRUE(
          matches(job.run({on_nodes(layout.workers), "strategy=" + layout.strategy, device}), expected))
          << name_of(model) << ", " << device;
    }
  }
}

// The tiny models have so few logits that only this setting fuses their output layer with a split loss.
TEST(SplitVocabulary, MatchesOneProcessWhenTheLogitsAreNotKept) {
  for (const TinyModel model : {TinyModel::gpt2, TinyModel::llama}) {
    TinyJob job(model);
    EXPECT_TRUE(
        matches(job.run({on_nodes({3}), "strategy=tensor_parallel", "train.recompute=true"}), job.run()));
  }
}

INSTANTIATE_TEST_SUITE_P(, StrategyMatrix, ::testing::ValuesIn(layouts()),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace trainrun::testing
