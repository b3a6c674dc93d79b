#include <fmt/core.h>
#include <gmock/gmock.h>

#include "core/io/npy.h"
#include "core/io/safetensors.h"
#include "tests/support/table_job.h"

namespace trainrun::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Tensors combined(double a_factor, Tensors a, double b_factor, const Tensors& b) {
  for (auto& [name, values] : a) {
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = static_cast<float>(a_factor * values[i] + b_factor * b.at(name)[i]);
  }
  return a;
}

void expect_weights(const JobResult& result, const Tensors& expected) {
  ASSERT_EQ(result.process.status, 0) << result.process;
  for (const auto& [name, values] : expected)
    EXPECT_LT(relative_error(result.weights.at(name), values), 1e-5) << name;
}

// Two replicas, each of which takes 4 samples of every batch of 8. One process can be given either's samples.
class LocalSgd : public ::testing::Test {
 protected:
  static constexpr int kSteps = 3;

  LocalSgd() {
    write_samples("both", [](int /*sample*/) { return true; });
    write_samples("first", [](int sample) { return sample % 8 < 4; });
    write_samples("second", [](int sample) { return sample % 8 >= 4; });
  }

  JobResult run(const std::string& samples, Overrides overrides) {
    overrides.insert(overrides.begin(), {"data.eval=null", "data.shuffle=false", "model.layers.4=tanh",
                                         "optimizer.momentum=0", fmt::format("train.steps={}", kSteps),
                                         fmt::format("train.batch_size={}", samples == "both" ? 8 : 4),
                                         fmt::format("data.train={{inputs: {0}_x.npy, labels: {0}_y.npy}}",
                                                     (job_.folder() / samples).string())});
    return job_.run(overrides);
  }

  Tensors average_of_lone_runs(const Overrides& overrides) {
    return combined(0.5, run("first", overrides).weights, 0.5, run("second", overrides).weights);
  }

  // The override that starts a run from `weights`.
  std::string starting_from(const Tensors& weights, const JobResult& shapes) {
    const SafetensorsReader like(shapes.folder / "model.safetensors");
    std::vector<SafetensorsWriter::Entry> entries;
    for (const std::string& name : like.names()) entries.push_back({name, *like.shape_of(name)});
    const std::filesystem::path path = job_.folder() / "start.safetensors";
    SafetensorsWriter file(path, entries);
    for (const auto& [name, values] : weights) file.write(name, {0, std::ssize(values)}, values.data());
    file.commit();
    return "model.weights=" + path.string();
  }

  TableJob job_;

 private:
  void write_samples(const std::string& name, bool (*chosen)(int)) {
    std::vector<std::int32_t> ids;
    std::vector<std::int32_t> labels;
    for (int sample = 0; sample < 8 * kSteps; ++sample) {
      if (!chosen(sample)) continue;
      ids.insert(ids.end(), job_.ids().begin() + 3 * sample, job_.ids().begin() + 3 * sample + 3);
      labels.push_back(sample % 5 == 0 ? -100 : sample % 3);
    }
    write_npy(job_.folder() / (name + "_x.npy"), {std::ssize(labels), 3}, ids);
    write_npy(job_.folder() / (name + "_y.npy"), {std::ssize(labels)}, labels);
  }
};

TEST_F(LocalSgd, APeriodEndsInTheAverageOfWhatEachReplicaLearnsAlone) {
  const Tensors expected = average_of_lone_runs({"optimizer.momentum=0.5"});
  const std::string strategy = "{name: local_sgd, period: 3, size: 2}";
  const JobResult pair = run("both", {"optimizer.momentum=0.5", on_nodes({1, 1}), "strategy=" + strategy});
  expect_weights(pair, expected);
  EXPECT_EQ(pair.losses, run("first", {"optimizer.momentum=0.5"}).losses);
  expect_weights(run("both", {"optimizer.momentum=0.5", on_nodes({2, 2}), "device=delayed",
                              "strategy=[" + strategy + ", allreduce]"}),
                 expected);
  expect_weights(run("both", {"optimizer.momentum=0.5", on_nodes({2, 2}),
                              "strategy=[" + strategy + ", {name: zero, stage: 3}]"}),
                 expected);
  expect_weights(run("both", {"optimizer.momentum=0.5", on_nodes({2, 2}), "train.micro_batch_size=4",
                              "strategy=[" + strategy + ", pipeline]"}),
                 expected);
}

TEST_F(LocalSgd, TheOuterStepIsNesterovsOnTheAverageChange) {
  constexpr double kRate = 0.7;
  constexpr double kMomentum = 0.9;
  const JobResult start = run("both", {"train.steps=0"});
  Tensors weights = start.weights;
  Tensors velocity = combined(0, weights, 0, weights);
  for (int period = 0; period < 2; ++period) {
    const Tensors change = combined(1, weights, -1, average_of_lone_runs({starting_from(weights, start)}));
    velocity = combined(kMomentum, velocity, 1, change);
    weights = combined(1, weights, -kRate, combined(1, change, kMomentum, velocity));
  }
  expect_weights(run("both", {on_nodes({2}), "train.steps=6",
                              "strategy={name: local_sgd, period: 3, outer_lr: 0.7, outer_momentum: 0.9}"}),
                 weights);
}

TEST_F(LocalSgd, ReplicasAlsoMeetBeforeAnEvaluationAndAtTheEnd) {
  const JobResult result =
      job_.run({on_nodes({2}), "strategy={name: local_sgd, period: 3}", "train.steps=9"});
  EXPECT_THAT(step_metric(result.folder, "local_sgd.averagings"), ElementsAre(0, 0, 1, 1, 2, 2, 2, 3, 4))
      << result.process;
}

TEST_F(LocalSgd, ThePeriodGrowsUntilTrafficFitsItsShare) {
  const auto last_period = [&](const std::string& share) {
    const JobResult result =
        job_.run({on_nodes({1, 1}), "data.eval=null", "train.steps=200",
                  "strategy={name: local_sgd, period: 2, max_communication: " + share + "}"});
    EXPECT_EQ(result.process.status, 0) << result.process;
    return step_metric(result.folder, "local_sgd.period").at(199);
  };
  EXPECT_EQ(last_period("1"), 2);
  EXPECT_GT(last_period("0.0001"), 2);
}

TEST_F(LocalSgd, MustComeFirst) {
  const JobResult result = job_.run({on_nodes({4}), "strategy=[{name: allreduce, size: 2}, local_sgd]"});
  EXPECT_EQ(result.process.status, 2);
  EXPECT_THAT(result.process.err, HasSubstr("must be the first strategy"));
}

TEST(Compression, Bf16StaysWithinItsRoundingOfTheExactSum) {
  TinyJob job(TinyModel::mlp);
  const JobResult exact = job.run();
  for (const char* device : {"device=cpu", "device=delayed"}) {
    const JobResult rounded = job.run(
        {on_nodes({2, 1}), device, "strategy={name: allreduce, compression: bf16, bucket_mb: 0.002}"});
    EXPECT_FALSE(matches(rounded, exact));
    // bf16 keeps 8 bits.
    EXPECT_TRUE(matches(rounded, exact, {1.0 / 128, 1.0 / 128}));
  }
}

}  // namespace
}  // namespace trainrun::testing
