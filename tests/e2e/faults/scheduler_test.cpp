// Jobs under a scheduler that requeues them and limits their time. tests/interop/slurm has the real one.

#include <csignal>
#include <list>

#include "tests/e2e/faults/runs.h"
#include "tests/support/ssh_server.h"

namespace trainrun::testing {
namespace {

namespace fs = std::filesystem;
using Variables = std::map<std::string, std::string>;

Variables slurm_job(int id, int requeues) {
  Variables variables{{"SLURM_JOB_ID", std::to_string(id)}};
  if (requeues > 0) variables["SLURM_RESTART_COUNT"] = std::to_string(requeues);
  return variables;
}

class Scheduler : public ::testing::Test {
 protected:
  Scheduler() { give_squeue("exit 1"); }

  // It also keeps a real one from being asked.
  void give_squeue(const std::string& script) const {
    fs::permissions(job_.folder().write("bin/squeue", "#!/bin/sh\n" + script + '\n'), fs::perms::owner_all);
  }
  Process& start(const Words& arguments, const Variables& variables = {}) {
    ProcessOptions options = with_test_modules();
    options.directory = job_.folder().path();
    options.environment.insert(variables.begin(), variables.end());
    options.environment["PATH"] = (job_.folder() / "bin").string() + ":/usr/bin:/bin";
    options.environment["TRAINRUN_SECRET"] = "the test's own";
    return processes_.emplace_back(trainrun_command(Words{"-c", "job.yml"} + arguments), options);
  }
  ProcessResult finish(const Words& arguments, const Variables& variables = {}) {
    return start(arguments, variables).wait();
  }
  // Stops a slow job after its third step.
  void interrupt(const Words& arguments, const Variables& variables = {}) {
    Process& process = start(arguments, variables);
    ASSERT_TRUE(eventually([&] {
      const std::string said = process.err();
      const std::string label = "Output folder: ";
      const std::size_t at = said.find(label);
      if (at == std::string::npos || said.find('\n', at) == std::string::npos)
        return !is_running(process.pid());
      const fs::path metrics = job_.folder() /
                               said.substr(at + label.size(), said.find('\n', at) - at - label.size()) /
                               "metrics.jsonl";
      return fs::exists(metrics) && read_text(metrics).find("\"step\":3,") != std::string::npos;
    }));
    process.signal(SIGTERM);
    ASSERT_EQ(process.wait().status, 128 + SIGTERM) << process.wait();
  }
  JobResult result_of(const ProcessResult& process) const { return read_result(process, run_); }

  TinyJob job_{TinyModel::mlp};
  const fs::path run_ = job_.folder() / "run";
  const Words named_{"--set", "output=run"};
  const Overrides slowness_{on_nodes({2}), "strategy={name: awkward, from_step: 4, sleep_ms: 200}"};
  const Words slow_{"--set", slowness_[0], "--set", slowness_[1]};
  std::list<Process> processes_;
};

TEST_F(Scheduler, ContinueStartsResumesAndThenLeavesTheRunAlone) {
  const Words command = named_ + slow_ + Words{"--continue"};
  interrupt(command);
  const ProcessResult resumed = finish(command);
  EXPECT_THAT(resumed.err, HasSubstr("Going on from step"));
  EXPECT_TRUE(identical(result_of(resumed), job_.run(slowness_)));

  const auto written = fs::last_write_time(run_ / "model.safetensors");
  EXPECT_EQ(finish(command).status, 0);
  EXPECT_EQ(fs::last_write_time(run_ / "model.safetensors"), written);
  EXPECT_EQ(result_of(finish(command + Words{"--set", "train.steps=11"})).losses.size(), 11);
  EXPECT_EQ(finish(command + Words{"--set", "train.seed=8"}).status, 2);
}

TEST_F(Scheduler, ContinueRunsOnTheNodesOfItsOwnCommandLine) {
  ASSERT_EQ(finish(named_ + Words{"--set", on_nodes({1, 1})}).status, 0);
  const ProcessResult longer = finish(named_ + Words{"--continue", "-w", "3", "--set", "train.steps=12"});
  EXPECT_EQ(result_of(longer).losses.size(), 12) << longer;
  EXPECT_THAT(read_text(run_ / "job.yml"), HasSubstr("workers: 3"));
}

TEST_F(Scheduler, ContinueNeedsAFolderAndNoOtherOrder) {
  EXPECT_TRUE(fails_with(finish({"--continue"}), 2, {"Set 'output'"}));
  EXPECT_TRUE(
      fails_with(finish(named_ + Words{"--continue", "--overwrite"}), 2, {"either it or --overwrite"}));
}

TEST_F(Scheduler, EveryRankOfAFinishedRunExitsWithZero) {
  const Words command = named_ + Words{"--continue", "--set", "checkpoint=false"};
  for (const char* expected : {"Output folder", "nothing to do"}) {
    Variables variables{
        {"WORLD_SIZE", "3"}, {"MASTER_ADDR", "localhost"}, {"MASTER_PORT", std::to_string(free_port())}};
    processes_.clear();
    for (const char* rank : {"0", "1", "2"}) {
      variables["RANK"] = rank;
      start(command, variables);
    }
    for (Process& process : processes_) EXPECT_EQ(process.wait().status, 0) << process.wait();
    EXPECT_THAT(processes_.front().err(), HasSubstr(expected));
  }
}

TEST_F(Scheduler, ARequeuedJobGoesOnDespiteOverwriteAndAnEdit) {
  const Words command = named_ + slow_ + Words{"--overwrite"};
  interrupt(command, slurm_job(5, 0));
  const Words edited = command + Words{"--set", "timeout=9m"};
  const ProcessResult resumed = finish(edited, slurm_job(5, 1));
  EXPECT_THAT(resumed.err, HasSubstr("Going on from step"));
  EXPECT_TRUE(identical(result_of(resumed), job_.run(slowness_)));
  EXPECT_THAT(finish(edited, slurm_job(5, 2)).err, HasSubstr("nothing to do"));
}

TEST_F(Scheduler, ARequeuedJobNeverTakesUpAnotherJobsRun) {
  interrupt(named_ + slow_ + Words{"--set", "optimizer.lr=0.05"}, slurm_job(4, 0));
  EXPECT_TRUE(fails_with(finish(named_, slurm_job(5, 1)), 2, {"already holds a run"}));
  EXPECT_TRUE(identical(result_of(finish(named_ + Words{"--overwrite"}, slurm_job(5, 1))), job_.run()));
}

TEST_F(Scheduler, ARequeuedScriptFindsTheFolderOfEachJobWithoutAnOutput) {
  const Words other{"--set", "optimizer.lr=0.05"};
  ASSERT_EQ(finish(other, slurm_job(5, 0)).status, 0);
  interrupt(slow_, slurm_job(5, 0));
  EXPECT_THAT(finish(other, slurm_job(5, 1)).err, HasSubstr("nothing to do"));
  const ProcessResult resumed = finish(slow_, slurm_job(5, 1));
  EXPECT_EQ(resumed.status, 0) << resumed;
  EXPECT_THAT(resumed.err, HasSubstr("Going on from step"));
  EXPECT_EQ(std::distance(fs::directory_iterator(job_.folder() / "runs"), {}), 2);
  EXPECT_THAT(finish(other, slurm_job(6, 1)).err, HasSubstr("Output folder"));
}

TEST_F(Scheduler, ARequeuedScriptSkipsTheStagesThatHadFinished) {
  const Words first = named_ + Words{"--overwrite", "--set", "optimizer.lr=0.05"};
  const Words second = named_ + slow_ + Words{"--overwrite"};
  ASSERT_EQ(finish(first, slurm_job(5, 0)).status, 0);
  fs::remove(run_ / "metrics.jsonl");
  interrupt(second, slurm_job(5, 0));
  EXPECT_THAT(finish(first, slurm_job(5, 1)).err, HasSubstr("nothing to do"));
  EXPECT_TRUE(identical(result_of(finish(second, slurm_job(5, 1))), job_.run(slowness_)));
}

TEST_F(Scheduler, AJobSavesAheadOfItsEndAndGoesOn) {
  for (const bool has_variable : {true, false}) {
    fs::remove_all(run_);
    // A short job saves half way to its end.
    Variables variables = slurm_job(5, 0);
    if (has_variable) {
      variables["SLURM_JOB_END_TIME"] = std::to_string(std::time(nullptr) + 14);
    } else {
      give_squeue("echo 'squeue: a warning'; echo 51 1; echo 5 $(($(date +%s) + 8))");
    }
    Process& process =
        start(named_ + slow_ + Words{"--set", "train.steps=100000000", "--set", "train.eval_every=100000000"},
              variables);
    ASSERT_TRUE(eventually([&] {
      const Words names = checkpoints_of(run_);
      return !names.empty() && fs::exists(run_ / "checkpoints" / names.back() / "manifest.json");
    })) << process.err();
    EXPECT_THAT(process.err(), HasSubstr("since Slurm ends the job in"));
    process.signal(SIGTERM);
    EXPECT_THAT(process.wait().err, HasSubstr("Saving a checkpoint, and then stopping"));
  }
}

// The first agent to start claims the file and kills itself, before it can greet the launcher.
TEST_F(Scheduler, AnAgentThatDiesAtOnceIsStartedAgain) {
  const JobResult undisturbed = job_.run();
  for (const int restarts : {0, 1}) {
    const fs::path claim = job_.folder() / ("claim" + std::to_string(restarts));
    const ProcessResult result =
        finish(named_ + Words{"--set", "max_restarts=" + std::to_string(restarts)},
               {{"LD_PRELOAD", build_dir() / "tests/dying_agent.so"}, {"DYING_AGENT_CLAIM", claim}});
    ASSERT_TRUE(fs::exists(claim));
    if (restarts == 0) {
      EXPECT_EQ(result.status, 1) << result;
    } else {
      EXPECT_THAT(result.err, HasSubstr("Restart 1 of at most 1."));
      EXPECT_TRUE(identical(result_of(result), undisturbed));
    }
  }
}

}  // namespace
}  // namespace trainrun::testing
