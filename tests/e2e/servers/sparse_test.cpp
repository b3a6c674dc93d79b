#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "tests/support/table_job.h"

namespace trainrun::testing {
namespace {

constexpr const char* kDense = "model.layers.0.embedding.sparse=false";

std::vector<float> row_of(const JobResult& result, int row) {
  const auto first = result.weights.at("0.weight").begin() + row * TableJob::kWidth;
  return {first, first + TableJob::kWidth};
}

TEST(SparseTable, MatchesADenseOneWhereAZeroGradientChangesNothing) {
  TableJob job;
  EXPECT_TRUE(matches(job.run({"optimizer.momentum=0", "optimizer.weight_decay=0"}),
                      job.run({"optimizer.momentum=0", "optimizer.weight_decay=0", kDense})));
  const std::string adagrad = "optimizer={type: adagrad, lr: 0.1, initial_accumulator_value: 0.01}";
  EXPECT_TRUE(matches(job.run({adagrad}), job.run({adagrad, kDense})));
}

TEST(SparseTable, EachOptimiserUpdatesTheRowsOfTheBatchAndNoOthers) {
  TableJob job;
  const JobResult before = job.run({"train.steps=0"});
  const std::set<int> looked_up(job.ids().begin(), job.ids().end());
  for (const std::string type : {"sgd", "adagrad", "adam", "adamw"}) {
    // One short batch of all the samples, with padding.
    Overrides step{"train.steps=1", "train.batch_size=50",
                   "optimizer={type: " + type + ", lr: 0.1, weight_decay: 0.1}"};
    const JobResult sparse = job.run(step);
    step.emplace_back(kDense);
    const JobResult dense = job.run(step);
    ASSERT_EQ(sparse.process.status, 0) << sparse.process;
    for (int row = 0; row < TableJob::kRows; ++row) {
      ASSERT_LE(relative_error(row_of(sparse, row), row_of(looked_up.contains(row) ? dense : before, row)),
                1e-6)
          << type << ", row " << row;
    }
    EXPECT_NE(row_of(dense, 0), row_of(before, 0));
  }
}

TEST(SparseTable, EveryLayoutMatchesOneProcess) {
  TableJob job;
  const JobResult one_process = job.run();
  EXPECT_GE(std::ranges::count_if(one_process.grad_norms, [](double x) { return x > TinyJob::kClipNorm; }),
            5);
  for (const Overrides& layout : std::vector<Overrides>{
           {"train.micro_batch_size=3", "train.recompute=true"},
           {on_nodes({3})},
           {on_nodes({2, 1}), "train.micro_batch_size=2", "device=delayed"},
           {on_nodes({4}), "strategy=[{name: allreduce, size: 2}, allreduce]"},
           {on_nodes({2}), "strategy={name: zero, stage: 3}"},
           {on_nodes({4}), "strategy=[zero, {name: pipeline, size: 2}]"},
           {on_nodes({4}), "strategy=[allreduce, {name: tensor_parallel, size: 2}]"},
       }) {
    EXPECT_TRUE(matches(job.run(layout), one_process)) << ::testing::PrintToString(layout);
  }
}

TEST(SparseTable, PassesVerification) {
  const TableJob job;
  std::vector<std::string> arguments =
      job_arguments(job.file(), {on_nodes({3}), "optimizer=adagrad", "train.micro_batch_size=2"});
  arguments.insert(arguments.begin(), "verify");
  const ProcessResult result = run_trainrun(arguments);
  EXPECT_EQ(result.status, 0) << result;
}

TEST(SparseTable, TrainsInBf16) {
  TableJob job;
  const JobResult rounded = job.run({"train.precision=bf16", on_nodes({2})});
  const JobResult exact = job.run();
  EXPECT_LT(relative_error(rounded.losses, exact.losses), 1e-2) << rounded.process;
  EXPECT_LT(relative_error(rounded.grad_norms, exact.grad_norms), 2e-2);
  EXPECT_LT(relative_error(row_of(rounded, 1), row_of(exact, 1)), 1e-2);
}

TEST(SparseTable, CanBeFrozen) {
  TableJob job;
  const JobResult frozen = job.run({"model.freeze=[0.weight]", on_nodes({2})});
  ASSERT_EQ(frozen.process.status, 0) << frozen.process;
  EXPECT_EQ(frozen.weights.at("0.weight"), job.run({"train.steps=0"}).weights.at("0.weight"));
}

}  // namespace
}  // namespace trainrun::testing
