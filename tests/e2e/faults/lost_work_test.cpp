// Neither a run nor a file of the user's is lost, whatever becomes of a job.

#include <csignal>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/io/npy.h"
#include "core/io/safetensors.h"
#include "tests/e2e/faults/runs.h"

namespace trainrun::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

const Overrides kEndless{"train={steps: 100000000, eval_every: 100000000}"};
const Overrides kTooLarge{"train.batch_size=2000000000"};

// Each file with its content, but for trainrun's hidden ones.
std::map<std::string, std::string> files_in(const fs::path& run) {
  std::map<std::string, std::string> files;
  for (const fs::path& file : fs::recursive_directory_iterator(run)) {
    const std::string name = file.lexically_relative(run);
    if (fs::is_regular_file(file) && !name.starts_with('.')) files[name] = read_text(file);
  }
  return files;
}

ProcessResult overwrite(const fs::path& run, const TinyJob& job, const Overrides& overrides = {}) {
  return run_trainrun(job_arguments(job.file(), overrides + Words{"output=" + run.string()}) +
                      Words{"--overwrite"});
}

TEST(Overwrite, KeepsTheEarlierRunUntilTheNewOneHasTakenAStep) {
  TinyJob job(TinyModel::mlp);
  const fs::path run = job.run({"checkpoint.every=5", "train.trace=2"}).folder;
  const auto before = files_in(run);
  EXPECT_TRUE(fails_with(overwrite(run, job, kTooLarge), 2, {"MiB are free", "is as it was"}));
  EXPECT_EQ(files_in(run), before);

  // This one fails in its first step, and its restart must not go on from the other run's checkpoint.
  const ProcessResult failed = run_trainrun(
      job_arguments(job.file(), {"output=" + run.string(), "max_restarts=1", "timeout=1s", "train.trace=2",
                                 "strategy={name: awkward, rank: 0, from_step: 1, sleep_ms: 1000000}"}) +
          Words{"--overwrite"},
      with_test_modules());
  EXPECT_TRUE(fails_with(failed, 1, {"Restart 1", "is as it was"}));
  EXPECT_THAT(failed.err, Not(HasSubstr("oing on from")));
  EXPECT_EQ(files_in(run), before);

  const Overrides other{"train={seed: 9, steps: 6}", "checkpoint.every=5"};
  EXPECT_TRUE(identical(read_result(overwrite(run, job, other), run), job.run(other)));
  EXPECT_THAT(checkpoints_of(run), ElementsAre("step-5", "step-6"));
  EXPECT_FALSE(fs::exists(run / "trace.json"));
  EXPECT_TRUE(fs::exists(run / "logs/rank0.log"));
}

TEST(Overwrite, LeavesNoFileOfTheEarlierRunBesideTheNewModel) {
  TinyJob language(TinyModel::gpt2);
  const fs::path run = language.run({"model.vocab_size=256", "data.tokenizer=bytes"}).folder;
  ASSERT_TRUE(fs::exists(run / "tokenizer.json"));
  std::ofstream(run / "config.json", std::ios::app) << "edited";
  std::ofstream(run / "model.onnx") << "mine";
  ASSERT_EQ(overwrite(run, TinyJob(TinyModel::mlp)).status, 0);
  for (const char* name : {"config.json", "tokenizer.json", "tokenizer.json.orig", "tokenizer_config.json"})
    EXPECT_FALSE(fs::exists(run / name)) << name;
  EXPECT_THAT(read_text(run / "config.json.orig"), ::testing::EndsWith("edited"));
  EXPECT_EQ(read_text(run / "model.onnx"), "mine");
}

TEST(UsersFiles, GetACopyAfterAnInterruptionAndAfterAFailedTry) {
  const TinyJob job(TinyModel::gpt2);
  RunningJob running(job, kEndless);
  ASSERT_TRUE(running.wait_for_step(2));
  running.launcher().signal(SIGTERM);
  const JobResult stopped = running.finish();
  const fs::path run = stopped.folder;
  for (const char* name : {"config.json", "summary.json"}) std::ofstream(run / name) << "mine";
  EXPECT_THAT(resume(run, {"train.steps=" + std::to_string(stopped.losses.size() + 1)}).process.err,
              HasSubstr("config.json.orig"));
  EXPECT_EQ(read_text(run / "config.json.orig") + read_text(run / "summary.json.orig"), "minemine");
  EXPECT_THAT(resume(run, {"train.steps=" + std::to_string(stopped.losses.size() + 2)}).process.err,
              Not(HasSubstr(".orig")));

  const fs::path other = job.folder().write("other/config.json", "mine").parent_path();
  ASSERT_EQ(overwrite(other, job, kTooLarge).status, 2);
  ASSERT_EQ(overwrite(other, job).status, 0);
  EXPECT_EQ(read_text(other / "config.json.orig"), "mine");
}

TEST(RenamedFolder, KeepsItsRunAndLeavesTheNextOneAlone) {
  TinyJob job(TinyModel::mlp);
  const Overrides settings{on_nodes({2}), "train={steps: 400, eval_every: 400}", "checkpoint.every=50"};
  RunningJob running(job, settings + Words{"strategy={name: awkward, sleep_ms: 5}"});
  ASSERT_TRUE(running.wait_for_step(60));
  const pid_t rank = running.pid_of(0);
  ::kill(rank, SIGSTOP);
  const fs::path renamed = running.folder().string() + "-old";
  fs::rename(running.folder(), renamed);
  const JobResult next = run_job(job.file(), {"train.seed=9"}, running.folder());
  const auto before = files_in(next.folder);
  ::kill(rank, SIGCONT);

  const ProcessResult first = running.launcher().wait();
  EXPECT_THAT(first.out, HasSubstr("The results are in " + renamed.string()));
  EXPECT_THAT(first.err, Not(HasSubstr("cannot save")));
  EXPECT_TRUE(matches(read_result(first, renamed), job.run(settings)));
  EXPECT_THAT(checkpoints_of(renamed), ElementsAre("step-350", "step-400"));
  EXPECT_TRUE(fs::exists(renamed / "summary.json"));
  EXPECT_EQ(files_in(next.folder), before);
}

TEST(RemovedFolder, StopsItsRunAndLeavesTheNextOneAlone) {
  const TinyJob job(TinyModel::mlp);
  RunningJob running(job, kEndless);
  ASSERT_TRUE(running.wait_for_step(2));
  fs::remove_all(running.folder());
  const auto before = files_in(run_job(job.file(), {}, running.folder()).folder);
  running.launcher().signal(SIGTERM);
  EXPECT_TRUE(fails_with(running.launcher().wait(), 1, {"was removed"}));
  EXPECT_EQ(files_in(running.folder()), before);
}

TEST(NonFinite, ALastUpdateThatOverflowsReplacesNothing) {
  TinyJob job(TinyModel::mlp);
  for (const Overrides& layout :
       {Overrides{}, {on_nodes({2}), "strategy=zero"}, {"nodes=[{workers: 1, servers: 2}]"}}) {
    const JobResult good = job.run(layout + Words{"data.eval=null"});
    for (const char* saving : {"checkpoint.every=5", "checkpoint=false"}) {
      EXPECT_TRUE(fails_with(resume(good.folder, {"optimizer.lr=1e39", "train.steps=11", saving}).process, 1,
                             {"the tensor '", "is not saved"}));
      EXPECT_EQ(read_tensors(good.folder / "model.safetensors"), good.weights);
      EXPECT_THAT(checkpoints_of(good.folder), ElementsAre("step-10"));
    }
  }
}

// The loss stays finite, since a training step does not use the running statistics.
TEST(NonFinite, ARunningStatisticMakesNoCheckpoint) {
  TinyJob job(TinyModel::mlp);
  std::vector<float> inputs(47 * 13);
  for (std::size_t index = 0; index < inputs.size(); ++index) inputs[index] = static_cast<float>(index % 7);
  inputs[25 * 13] = 1e21F;
  write_npy(job.folder() / "train_x.npy", {47, 13}, inputs);
  const JobResult result = job.run({"model.layers=[{linear: 16}, batch_norm, relu, {linear: 5}]",
                                    "data={shuffle: false, eval: null}", "checkpoint={every: 1, keep: 1}"});
  EXPECT_TRUE(fails_with(result.process, 1, {"'weight/1.running_var' holds", "step 3 is not saved"}));
  EXPECT_THAT(checkpoints_of(result.folder), ElementsAre("step-2"));
  EXPECT_FALSE(fs::exists(result.folder / "model.safetensors"));
}

TEST(Predict, NamesNoClassForScoresThatAreNaN) {
  TinyJob job(TinyModel::mlp);
  const JobResult trained = job.run({"model.layers=[{linear: 5}]"});
  std::vector<float> weights = trained.weights.at("0.weight");
  weights[20] = NAN;
  SafetensorsWriter writer(trained.folder / "model.safetensors", {{"0.weight", {5, 13}}, {"0.bias", {5}}});
  writer.write("0.weight", {0, 65}, weights.data());
  writer.write("0.bias", {0, 5}, trained.weights.at("0.bias").data());
  writer.commit();
  const fs::path table = job.folder() / "scores.csv";
  EXPECT_THAT(
      run_trainrun({"predict", trained.folder, "--input", job.folder() / "eval_x.npy", "--output", table})
          .err,
      HasSubstr("the scores of 13 of the 13 samples are NaN"));
  EXPECT_THAT(read_text(table), AllOf(HasSubstr("\n0,\"\","), HasSubstr("\n12,\"\",")));
}

TEST(Predict, NeverReplacesAnInputOfTheRun) {
  TinyJob job(TinyModel::mlp);
  const fs::path run = job.run().folder;
  fs::create_symlink(job.folder() / "train_y.npy", job.folder() / "link.npy");
  const auto predict = [&](const std::string& output, const Words& more = {}) {
    return run_trainrun(Words{"predict", run, "--input", "eval_x.npy", "--output", output} + more,
                        {job.folder().path()});
  };
  const auto before = files_in(job.folder().path());
  EXPECT_TRUE(fails_with(predict("train_y.npy"), 2, {"the run's own inputs", "'data.train.labels'"}));
  EXPECT_TRUE(fails_with(predict("link.npy"), 2, {"'data.train.labels'"}));
  EXPECT_TRUE(fails_with(predict("eval_y.npy", {"--set", "data.eval=null"}), 2, {"'data.eval.labels'"}));
  EXPECT_EQ(files_in(job.folder().path()), before);
  for (int time = 0; time < 2; ++time) EXPECT_EQ(predict("scores.npy").status, 0);
}

TEST(FileSizeLimit, FailsASaveAndNotTheJob) {
  TinyJob job(TinyModel::mlp);
  // The model takes 280 kB and a checkpoint twice that.
  const std::string model = "model.layers=[{linear: 256}, relu, {linear: 256}, relu, {linear: 5}]";
  // Each of two workers would save half, which fits, so these two keep states of their own.
  for (const Overrides& layout : {Overrides{}, {on_nodes({2}), "strategy=local_sgd"}}) {
    const Overrides settings = layout + Words{model, "checkpoint.every=5"};
    const TempDir run;
    const ProcessResult limited = run_process(
        Words{"prlimit", "--fsize=400000"} +
        trainrun_command(job_arguments(job.file(), settings + Words{"output=" + run.path().string()})));
    EXPECT_THAT(limited.err, AllOf(HasSubstr("cannot save step 5"),
                                   HasSubstr((run / "checkpoints/").string()), HasSubstr("ulimit -f")));
    EXPECT_TRUE(identical(read_result(limited, run.path()), job.run(settings)));
    EXPECT_THAT(checkpoints_of(run.path()), ElementsAre());
  }
}

TEST(MemoryCheck, IsPartOfCheckAndRecommendsNoBf16OnACpu) {
  TinyJob job(TinyModel::mlp);
  for (const std::string& nodes : {on_nodes({1}), on_nodes({2})}) {
    const Words arguments = job_arguments(job.file(), kTooLarge + Words{nodes});
    for (const ProcessResult& result : {run_trainrun(Words{"check"} + arguments), run_trainrun(arguments)}) {
      EXPECT_TRUE(fails_with(result, 2,
                             {nodes == on_nodes({1}) ? "on its device" : "for 2 workers", "a save's copy",
                              "Lower train.micro_batch_size"}));
      EXPECT_THAT(result.err, Not(HasSubstr("bf16")));
    }
  }
  EXPECT_EQ(run_trainrun(Words{"check"} + job_arguments(job.file(), {})).status, 0);
}

TEST(MemoryCheck, PlanCountsTheBytesThatEachRankSaves) {
  TinyJob job(TinyModel::resnet);
  const auto plan = [&](const Overrides& settings) {
    return nlohmann::json::parse(
        run_trainrun(Words{"plan", "--json"} + job_arguments(job.file(), settings)).out);
  };
  for (const Overrides& settings : {Overrides{"optimizer={type: adam}"},
                                    {on_nodes({2}), "strategy=local_sgd"},
                                    {on_nodes({2}), "strategy=zero", "train.early_stop=5"}}) {
    const fs::path run = job.run(settings).folder;
    const nlohmann::json ranks = plan(settings)["ranks"];
    const nlohmann::json unsaved = plan(settings + Words{"checkpoint=false"})["ranks"];
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      std::size_t bytes = 0;
      for (const auto& tensor :
           read_tensors(run / "checkpoints/step-10" / ("rank" + std::to_string(rank) + ".safetensors"))) {
        // The plan does not know of the few words that a plugin keeps.
        const bool is_of_model = std::ranges::any_of(
            Words{"weight/", "_state/", "best/"},
            [&](const std::string& kind) { return tensor.first.find(kind) != std::string::npos; });
        if (is_of_model) bytes += tensor.second.size() * sizeof(float);
      }
      EXPECT_EQ(ranks[rank]["memory_bytes"]["save_copy"], bytes) << settings.back();
      EXPECT_EQ(ranks[rank]["memory_bytes"]["total"],
                unsaved[rank]["memory_bytes"]["total"].get<std::size_t>() + bytes);
    }
  }
}

}  // namespace
}  // namespace trainrun::testing
