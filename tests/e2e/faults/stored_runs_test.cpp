// A run can be used after its surroundings have changed, and by a later release.

#include <csignal>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "tests/e2e/faults/runs.h"

namespace trainrun::testing {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

fs::path first_release() { return source_dir() / "tests/e2e/faults/first_release"; }

// Has a copy of the project that the first release trained in, with its runs `table` and `text`.
class StoredRuns : public LaunchTest {
 protected:
  StoredRuns() { fs::copy(first_release() / "project", folder_.path(), fs::copy_options::recursive); }

  JobResult train(const std::string& file, const std::string& output, const Overrides& overrides = {}) const {
    return read_result(run(job_arguments(file, overrides + Words{"output=" + output})), folder_ / output);
  }
};

// Numbers may differ by the rounding of another processor.
void expect_same_table(const std::string& actual, const std::string& expected) {
  std::istringstream cells[2]{std::istringstream(actual), std::istringstream(expected)};
  ASSERT_EQ(std::ranges::count(actual, ','), std::ranges::count(expected, ','));
  for (std::string one, other; std::getline(cells[0], one, ',') && std::getline(cells[1], other, ',');) {
    if (one != other) {
      EXPECT_NEAR(std::stod(one), std::stod(other), 1e-5);
    }
  }
}

TEST_F(StoredRuns, OfTheFirstReleaseEvaluatePredictGenerateAndReportAsTheyDid) {
  for (const std::string name : {"table", "text"}) {
    const ProcessResult result = run({"eval", name});
    ASSERT_EQ(result.status, 0) << result;
    const json expected = json::parse(read_text(first_release() / "expected" / (name + ".eval.json")));
    for (const auto& [key, value] : expected.items())
      EXPECT_NEAR(json::parse(result.out)[key], value, 1e-5) << name << key;
  }
  ASSERT_EQ(
      run({"predict", "table", "--input", "table.csv", "--output", "new.csv", "--probabilities"}).status, 0);
  expect_same_table(read_text(folder_ / "new.csv"), read_text(first_release() / "expected/table.csv"));
  EXPECT_EQ(run({"generate", "text", "--prompt", "the red", "--max-tokens", "8"}).out,
            read_text(first_release() / "expected/text.txt"));
  const ProcessResult report = run({"report", "table", "text", "--output", "page.html"});
  ASSERT_EQ(report.status, 0) << report;
  EXPECT_THAT(read_text(folder_ / "page.html"), AllOf(HasSubstr("1.325"), HasSubstr("1.381")));
}

TEST_F(StoredRuns, OfTheFirstReleaseGoOnAsTheyWouldHave) {
  for (const std::string name : {"table", "text"}) {
    JobResult expected{.folder =
                           folder_
                               .write(name + "-expected/metrics.jsonl",
                                      read_text(first_release() / "expected" / (name + ".longer.jsonl")))
                               .parent_path()};
    read_metrics(expected);
    // The second resume is from a checkpoint of this release.
    ASSERT_EQ(resume(folder_ / name, {"train.steps=5"}).process.status, 0);
    const JobResult longer = resume(folder_ / name, {"train.steps=6"});
    ASSERT_EQ(longer.process.status, 0) << longer.process;
    EXPECT_LT(relative_error(longer.losses, expected.losses), 1e-5) << name;
    EXPECT_NEAR(longer.evaluations.back().loss, expected.evaluations.back().loss, 1e-5) << name;
    EXPECT_FALSE(fs::exists(folder_ / name / "model.safetensors.orig"));
  }
}

TEST_F(StoredRuns, OfTheFirstReleaseCanBeOverwritten) {
  folder_.write("text/notes.txt", "mine");
  const ProcessResult result = run({"-c", "table.yml", "--set", "output=text", "--overwrite"});
  EXPECT_TRUE(identical(read_result(result, folder_ / "text"), train("table.yml", "fresh")));
  for (const char* name :
       {"config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors.orig"})
    EXPECT_FALSE(fs::exists(folder_ / "text" / name)) << name;
  EXPECT_EQ(read_text(folder_ / "text/notes.txt"), "mine");
}

TEST_F(StoredRuns, RefusePreprocessingThatWasAddedOrRemoved) {
  EXPECT_TRUE(fails_with(resume(folder_ / "table", {"data.missing=[none]"}).process, 2,
                         {"data.missing.0 was absent"}));
  TinyJob job(TinyModel::cnn);
  const fs::path plain = job.run().folder;
  for (const std::string key : {"data.normalize", "data.augment"}) {
    const std::string setting = key + (key == "data.augment" ? ".flip=true" : ".mean=3");
    EXPECT_TRUE(fails_with(resume(plain, {setting}).process, 2, {key, "was absent"}));
    EXPECT_TRUE(
        fails_with(resume(job.run({setting}).folder, {key + "=null"}).process, 2, {key, "is now absent"}));
  }
  // Its checkpoint is the first release's, and so lacks the keys that later ones fill in.
  fs::copy(source_dir() / "tests/e2e/faults/format1", folder_ / "format1", fs::copy_options::recursive);
  EXPECT_TRUE(fails_with(resume(folder_ / "format1", {"data.normalize.mean=3"}).process, 2,
                         {"data.normalize.mean was absent"}));
}

TEST_F(StoredRuns, FollowTheirProjectButTakeNoStrangerForAMissingFile) {
  fs::create_directories(folder_ / "one/data");
  for (const char* name : {"train.csv", "eval.csv"})
    fs::copy(folder_ / "table.csv", folder_ / "one/data" / name);
  const Overrides data{"data={train: one/data/tr*.csv, eval: one/data/eval.csv, eval_fraction: 0}"};
  const JobResult whole = train("table.yml", "whole", data + Words{"train.steps=6"});
  ASSERT_EQ(train("table.yml", "one/runs/a", data).process.status, 0);
  fs::create_directory(folder_ / "deeper");
  fs::rename(folder_ / "one", folder_ / "deeper/two");
  const fs::path moved = folder_ / "deeper/two/runs/a";
  EXPECT_THAT(run({"eval", moved}).err, HasSubstr("are taken from " + (folder_ / "deeper/two").string()));
  EXPECT_TRUE(
      fails_with(run({"predict", moved, "--input", "table.csv", "--output", "deeper/two/data/train.csv"}), 2,
                 {"own inputs"}));
  EXPECT_TRUE(identical(resume(moved, {"train.steps=6"}), whole));

  fs::rename(folder_ / "deeper/two/data/eval.csv", folder_ / "deeper/eval.csv");
  EXPECT_TRUE(fails_with(run({"eval", moved}), 2, {"two/data/eval.csv"}));
}

TEST_F(StoredRuns, GoOnUnfinishedWhenTheirBaseModelIsGone) {
  fs::rename(folder_ / "text", folder_ / "base");
  const Overrides settings{"checkpoint.every=2", "optimizer.schedule=constant"};
  const JobResult whole = train("text.yml", "whole", settings);
  ASSERT_EQ(train("text.yml", "part", settings).process.status, 0);
  const std::string config = read_text(folder_ / "part/config.json");
  for (const char* name :
       {"checkpoints/step-4", "model.safetensors", "config.json", "tokenizer.json", "summary.json"})
    fs::remove_all(folder_ / "part" / name);
  fs::remove_all(folder_ / "base");
  EXPECT_TRUE(identical(resume(folder_ / "part"), whole));
  EXPECT_EQ(read_text(folder_ / "part/config.json"), config);
  EXPECT_EQ(read_text(folder_ / "part/tokenizer.json"), read_text(folder_ / "whole/tokenizer.json"));
  EXPECT_THAT(read_text(folder_ / "part/job.yml"), HasSubstr("from: " + (folder_ / "base").string()));
}

TEST_F(StoredRuns, GoOnWhenTheirOnnxFileIsGone) {
  const fs::path fixtures = source_dir() / "tests/core/onnx/fixtures";
  for (const char* name : {"cnn.onnx", "cnn.onnx.data", "images.npy", "labels.npy"})
    fs::copy(fixtures / name, folder_ / name);
  folder_.write("onnx.yml", R"(device: cpu
model: {type: onnx, from: cnn.onnx}
data: {format: npy, train: {inputs: images.npy, labels: labels.npy}}
train: {steps: 4, batch_size: 4, threads: 1}
)");
  const JobResult whole = train("onnx.yml", "whole");
  ASSERT_EQ(train("onnx.yml", "part", {"train.steps=2"}).process.status, 0);
  for (const char* name : {"cnn.onnx", "cnn.onnx.data", "part/model.onnx", "part/model.safetensors"})
    fs::remove(folder_ / name);
  EXPECT_TRUE(identical(resume(folder_ / "part", {"train.steps=4"}), whole));
  EXPECT_EQ(read_text(folder_ / "part/model.onnx"), read_text(folder_ / "whole/model.onnx"));
}

TEST(Resume, StartsAgainBeforeTheFirstCheckpointButOnlyFromTheSameWeights) {
  TinyJob job(TinyModel::mlp);
  const fs::path weights = job.run().folder / "model.safetensors";
  const Overrides start{"model.weights=" + weights.string()};
  RunningJob running(job, start + Words{"train.steps=100000000"});
  ASSERT_TRUE(running.wait_for_step(3));
  ::kill(running.pid_of(0), SIGKILL);
  ASSERT_EQ(running.launcher().wait().status, 128 + SIGKILL);

  fs::rename(weights, job.folder() / "away");
  EXPECT_TRUE(fails_with(resume(running.folder(), {"train.steps=10"}).process, 2, {weights}));
  fs::rename(job.folder() / "away", weights);
  const JobResult resumed = resume(running.folder(), {"train.steps=10"});
  EXPECT_THAT(resumed.process.err, HasSubstr("starts from the beginning"));
  EXPECT_TRUE(identical(resumed, job.run(start)));
}

}  // namespace
}  // namespace trainrun::testing
