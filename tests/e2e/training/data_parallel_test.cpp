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

TEST_P(EachModel, WorkersMatchOneProcessOverTcp) {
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

// Batch norm sees a micro-batch at a time, so that model is compared with one process that accumulates alike.
TEST_P(EachModel, AccumulationMatchesOneProcess) {
  const bool has_batch_norm = GetParam() == TinyModel::resnet;
  const JobResult accumulated = job_.run({"train.micro_batch_size=6"});
  EXPECT_EQ(static_cast<bool>(matches(accumulated, one_process_)), !has_batch_norm);
  const JobResult& expected = has_batch_norm ? accumulated : one_process_;
  EXPECT_TRUE(matches(job_.run({on_nodes({3}), "train.micro_batch_size=2", "device=delayed"}), expected));
  EXPECT_TRUE(matches(job_.run({on_nodes({1, 1}), "train.micro_batch_size=3"}), expected));
}

TEST_P(EachModel, RecomputationMatchesOneProcess) {
  EXPECT_TRUE(matches(job_.run({on_nodes({2}), "train.recompute=true", "device=delayed"}), one_process_));
}

// Clipping hides a gradient's scale.
TEST(DataParallel, FourWorkersMatchOneProcessWithoutClippingOverEitherTransport) {
  TinyJob job(TinyModel::mlp);
  const JobResult one_process = job.run({"train.clip_grad_norm=0"});
  for (const std::string& nodes :
       {on_nodes({4}), on_nodes({2, 2}), on_nodes({1, 1, 1}), on_nodes({1, 1, 1, 1})}) {
    const Overrides layout{nodes, "train.clip_grad_norm=0", "train.micro_batch_size=2"};
    const JobResult first = job.run(layout);
    EXPECT_TRUE(matches(first, one_process)) << nodes;
    EXPECT_TRUE(identical(job.run(layout), first)) << nodes;
  }
}

TEST(DataParallel, SharesMayBeUnevenOrEmpty) {
  TinyJob job(TinyModel::resnet);
  EXPECT_TRUE(
      matches(job.run({"nodes=[{host: localhost, batch_share: 0.3}, {host: localhost}]"}), job.run()));
  EXPECT_TRUE(matches(job.run({on_nodes({4}), "train.batch_size=3"}), job.run({"train.batch_size=3"})));
}

TEST(DataParallel, BatchNormWithoutSyncSeesOneWorkersSamples) {
  TinyJob job(TinyModel::mlp);
  const std::string layers =
      "model.layers=[{linear: {features: 9, bias: false}}, {batch_norm: {sync: false}}, gelu, {linear: 5}]";
  const JobResult two_workers = job.run({layers, on_nodes({2})});
  ASSERT_EQ(two_workers.losses.size(), 10) << two_workers.process;
  EXPECT_LT(relative_error(two_workers.losses, job.run({layers, "train.micro_batch_size=6"}).losses), 1e-5);
}

TEST(DataParallel, FrozenWeightsStayAsTheyStart) {
  TinyJob job(TinyModel::gpt2);
  const std::string freeze = "model.freeze=[transformer.wte, transformer.h.0, '*.ln_2.bias']";
  const JobResult trained = job.run({freeze, on_nodes({3})});
  ASSERT_TRUE(matches(trained, job.run({freeze})));
  for (const auto& [name, start] : job.run({"train.steps=0"}).weights) {
    const bool frozen = name.starts_with("transformer.wte") || name.starts_with("transformer.h.0.") ||
                        name.ends_with(".ln_2.bias");
    EXPECT_EQ(trained.weights.at(name) == start, frozen) << name;
  }
}

TEST(DataParallel, AugmentationFollowsTheSeedAndNotTheLayout) {
  TinyJob job(TinyModel::cnn);
  const std::string augment = "data.augment={crop: 2, flip: true}";
  const JobResult augmented = job.run({augment});
  EXPECT_TRUE(matches(job.run({augment, on_nodes({3})}), augmented));
  EXPECT_FALSE(matches(job.run(), augmented));
  EXPECT_FALSE(matches(job.run({augment, "train.seed=8"}), augmented));
}

// Large enough for the kernels to share their work out.
TEST(Threads, MatchOneThreadAndRepeatExactly) {
  const std::vector<std::pair<TinyModel, std::string>> larger{
      {TinyModel::llama,
       "model={hidden_size: 160, head_dim: 32, intermediate_size: 200, num_hidden_layers: 1, vocab_size: "
       "300}"},
      {TinyModel::resnet, "model.layers.0.conv2d.kernel=[5, 1]"}};
  for (const auto& [model, size] : larger) {
    TinyJob job(model);
    Overrides overrides{size, "train={batch_size: 47, steps: 3}"};
    const JobResult one_thread = job.run(overrides);
    overrides.emplace_back("train.threads=3");
    const JobResult three_threads = job.run(overrides);
    EXPECT_TRUE(matches(three_threads, one_thread)) << name_of(model);
    EXPECT_TRUE(identical(job.run(overrides), three_threads)) << name_of(model);
  }
}

TEST_P(EachModel, Bf16FollowsFp32) {
  const JobResult rounded = job_.run({"train.precision=bf16", on_nodes({2})});
  EXPECT_LT(relative_error(rounded.losses, one_process_.losses), 1e-2) << rounded.process;
  EXPECT_LT(relative_error(rounded.grad_norms, one_process_.grad_norms), 5e-2);
  EXPECT_GT(relative_error(rounded.losses, one_process_.losses), 1e-5);
}

}  // namespace
}  // namespace trainrun::testing
