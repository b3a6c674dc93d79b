// What jobs make of their data when no option asks for care.
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "core/io/npy.h"
#include "tests/support/jobs.h"

namespace trainrun::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

class DataDefaults : public ::testing::Test {
 protected:
  DataDefaults() {
    folder_.write("old.csv", "k,y\na,0\nb,1\nc,0\n");
    // As many categories as the old table has, so that no shape gives a mistake away.
    folder_.write("new.csv", "k,y\nb,1\nc,0\nd,0\n");
    folder_.write("table.yml", R"(
model: {type: wide_deep}
data: {format: csv, train: old.csv, eval: old.csv, label: y, categorical: [k]}
optimizer: {lr: 0.05}
train: {steps: 30, eval_every: 30, threads: 1}
device: cpu
)");
    folder_.write("arrays.yml", R"(
model: {layers: [{linear: 2}]}
data: {format: npy, train: {inputs: x.npy, labels: y.npy}}
train: {batch_size: 2, threads: 1}
device: cpu
)");
    write_npy(folder_ / "x.npy", {4}, std::vector<float>{1, 2, 3, 4});
  }

  JobResult run(const std::string& job, const Overrides& overrides = {}) {
    return run_job(folder_ / job, overrides, folder_ / fmt::format("run{}", ++runs_));
  }
  JobResult start_from(const fs::path& weights, const std::string& more = "train.seed=1") {
    return run("table.yml", {"model.weights=" + weights.string(),
                             "data.train=" + (folder_ / "new.csv").string(), "train.steps=0", more});
  }
  void write_labels(const std::vector<std::int32_t>& labels, const std::string& name = "y.npy") const {
    write_npy(folder_ / name, labels.size() == 4 ? Shape{4} : Shape{4, 2}, labels);
  }
  // It allows less memory than it would take to hold every value of a file.
  ProcessResult run_in_little_memory(const Overrides& overrides) const {
    std::vector<std::string> words{"bash", "-c", "ulimit -d 600000; exec \"$@\"", "bash"};
    for (const std::string& word : trainrun_command(job_arguments(folder_ / "table.yml", overrides)))
      words.push_back(word);
    return run_process(words, {folder_.path()});
  }

  TempDir folder_;
  int runs_ = 0;
};

TEST_F(DataDefaults, WeightsBringTheirVocabulary) {
  const JobResult trained = run("table.yml");
  ASSERT_EQ(trained.process.status, 0) << trained.process;
  const double loss = trained.evaluations.back().loss;
  for (const char* weights : {"model.safetensors", "checkpoints/step-30"}) {
    const JobResult next = start_from(trained.folder / weights);
    ASSERT_EQ(next.process.status, 0) << next.process;
    EXPECT_NEAR(next.evaluations.back().loss, loss, 1e-6);
    EXPECT_THAT(next.process.err, HasSubstr("columns.json lacks 1 of its categories"));
  }
  const JobResult other = run("table.yml", {"data.train=" + (folder_ / "new.csv").string(), "train.steps=0"});
  const std::string weights = "model.weights=" + (trained.folder / "model.safetensors").string();
  const ProcessResult evaluated = run_trainrun({"eval", other.folder, "--set", weights});
  EXPECT_NEAR(nlohmann::json::parse(evaluated.out).at("loss"), loss, 1e-6);
}

TEST_F(DataDefaults, WeightsThatHaveLostTheirVocabularyFitOnlyTheirOwnTable) {
  const JobResult trained = run("table.yml");
  fs::copy(trained.folder / "model.safetensors", folder_ / "copy.safetensors");
  fs::copy(trained.folder / "checkpoints/step-30", folder_ / "step");
  fs::remove(folder_ / "step/columns.json");
  for (const fs::path& weights : {folder_ / "copy.safetensors", folder_ / "step"}) {
    EXPECT_TRUE(fails_with(start_from(weights).process, 2, {"trained on another table", "columns.json"}));
    EXPECT_EQ(start_from(weights, "data.train=" + (folder_ / "old.csv").string()).process.status, 0);
  }
  EXPECT_EQ(start_from(folder_ / "step", "data.encoding=learn").process.status, 0);
}

TEST_F(DataDefaults, DataWithoutATargetIsRefused) {
  write_labels({-100, -100, -100, -100});
  EXPECT_TRUE(fails_with(run("arrays.yml").process, 2, {"y.npy: no label counts in 4 samples"}));
  write_labels({0, 0, -100, -100});
  EXPECT_TRUE(fails_with(run("arrays.yml", {"data={eval_fraction: 0.5, shuffle: false}"}).process, 2,
                         {"y.npy: no label counts in 2 samples"}));
  EXPECT_TRUE(
      fails_with(run("arrays.yml", {"loss.class_weights=[0, 1]"}).process, 2, {"'loss.class_weights'"}));
}

TEST_F(DataDefaults, ABatchWithoutATargetHasNoLoss) {
  write_labels({0, 1, -100, -100});
  const ProcessResult result = run_trainrun(
      job_arguments(folder_ / "arrays.yml", {"data.shuffle=false", "output=run"}), {folder_.path()});
  ASSERT_EQ(result.status, 0) << result;
  EXPECT_THAT(read_text(folder_ / "run/metrics.jsonl"), HasSubstr(R"("step":2,"loss":null)"));
}

TEST_F(DataDefaults, OneHotLabelsAreNamedAsSuch) {
  write_labels({1, 0, 0, 1, 1, 0, 0, 1});
  EXPECT_TRUE(fails_with(run("arrays.yml").process, 2, {"y.npy: ", "one-hot", "argmax"}));
}

TEST_F(DataDefaults, NullIsACellLikeAnyOtherInAListOfMissingOnes) {
  folder_.write("old.csv", "k,x,y\na,NULL,0\nb,NA,1\na,1,0\n");
  const JobResult result = run("table.yml", {"data={numeric: [x], missing: [NA, NULL]}", "train.steps=1"});
  ASSERT_EQ(result.process.status, 0) << result.process;
  EXPECT_EQ(run_trainrun({"eval", result.folder}).status, 0);
}

TEST_F(DataDefaults, NothingThatIsMadeOfAPrivateTableIsOpenToOthers) {
  folder_.write("old.csv", "k,y\na,0\nb,1\nsecret\n");
  ::chmod((folder_ / "old.csv").c_str(), 0600);
  const mode_t usual_mask = ::umask(022);
  const JobResult result = run("table.yml", {"data.max_bad_rows=1"});
  const ProcessResult predicted = run_trainrun(
      {"predict", result.folder, "--input", folder_ / "new.csv", "--output", result.folder / "scores.csv"});
  ::umask(usual_mask);
  ASSERT_EQ(predicted.status, 0) << result.process << predicted;
  ASSERT_TRUE(fs::exists(result.folder / "data_warnings.txt"));
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(result.folder))
    EXPECT_EQ(static_cast<int>(entry.status().permissions()) & 0077, 0) << entry.path();
}

TEST_F(DataDefaults, ANodesOwnDataIsNeitherExposedNorReplaced) {
  write_labels({0, 1, 0, 1});
  write_labels({1, 1, 0, 1}, "own.npy");
  const ProcessOptions here{folder_.path()};
  const mode_t usual_mask = ::umask(022);
  const ProcessResult trained = run_trainrun(
      job_arguments("arrays.yml", {"output=run", "strategy=local_sgd",
                                   "nodes=[{workers: 2, data: {train: {inputs: x.npy, labels: own.npy}}}]"}),
      here);
  ::umask(usual_mask);
  ASSERT_EQ(trained.status, 0) << trained;
  EXPECT_EQ(static_cast<int>(fs::status(folder_ / "run/model.safetensors").permissions()), 0600);
  EXPECT_TRUE(fails_with(run_trainrun({"predict", "run", "--input", "x.npy", "--output", "own.npy"}, here), 2,
                         {"the run's own inputs"}));
}

TEST_F(DataDefaults, AResumedRunStaysAsPrivateAsItWasMade) {
  const fs::path model = run("table.yml").folder / "model.safetensors";
  ::chmod(model.c_str(), 0600);
  const mode_t usual_mask = ::umask(022);
  const ProcessResult resumed = run_trainrun({"--resume", model.parent_path(), "--set", "train.steps=31"});
  ::umask(usual_mask);
  ASSERT_EQ(resumed.status, 0) << resumed;
  EXPECT_EQ(static_cast<int>(fs::status(model).permissions()), 0600);
}

TEST_F(DataDefaults, EvalTakesNoOtherShareOfTheTrainingData) {
  write_labels({0, 1, 0, 1});
  const fs::path trained = run("arrays.yml", {"data.eval_fraction=0.25"}).folder;
  EXPECT_EQ(run_trainrun({"eval", trained}).status, 0);
  for (const char* change : {"data.eval_fraction=0.5", "data.eval_seed=9", "data.eval_split=tail"})
    EXPECT_TRUE(fails_with(run_trainrun({"eval", trained, "--set", change}), 2, {"was trained on"}))
        << change;
}

TEST_F(DataDefaults, AWarmStartHoldsOutWhatItsWeightsNeverSaw) {
  std::vector<float> inputs(40);
  std::iota(inputs.begin(), inputs.end(), 0);
  write_npy(folder_ / "x.npy", {40}, inputs);
  write_npy(folder_ / "y.npy", {40}, std::vector<std::int32_t>(40, 1));
  for (const char* split : {"data.eval_split=random", "data.revision=1"}) {
    const JobResult first = run("arrays.yml", {"data.eval_fraction=0.25", split});
    const JobResult second =
        run("arrays.yml", {"data.eval_fraction=0.25", "train.seed=2", "train.steps=0",
                           "model.weights=" + (first.folder / "model.safetensors").string()});
    ASSERT_EQ(second.process.status, 0) << second.process;
    EXPECT_EQ(second.evaluations.at(0).loss, first.evaluations.at(0).loss) << split;
  }
}

TEST_F(DataDefaults, FilesOfCountlessTinyValuesAreRefusedInBoundedMemory) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "AddressSanitizer cannot start under a limit on memory.";
#endif
  folder_.write("old.csv", "k,y\na,0\n" + std::string(40 << 20, ',') + "1\n");
  EXPECT_TRUE(fails_with(run_in_little_memory({}), 2, {"old.csv:3: the row has more than the limit"}));

  std::string objects = "{},";
  while (objects.size() < 30 << 20) objects += objects;
  folder_.write("columns.json", "{\"x\": [" + objects + "{}]}");
  EXPECT_TRUE(fails_with(run_in_little_memory({"data.encoding=columns.json"}), 2,
                         {"columns.json: the JSON has more than 5000000 values"}));
}

}  // namespace
}  // namespace trainrun::testing
