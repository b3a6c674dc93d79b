#include <csignal>
#include <list>

#include "tests/support/jobs.h"
#include "tests/support/ssh_server.h"

namespace trainrun::testing {
namespace {

using Variables = std::map<std::string, std::string>;

class ExternalStart : public LaunchTest {
 protected:
  Variables torchrun(int rank, int size) const {
    return {{"RANK", std::to_string(rank)},
            {"WORLD_SIZE", std::to_string(size)},
            {"MASTER_ADDR", "localhost"},
            {"MASTER_PORT", port_}};
  }
  Process& start(const Words& arguments, Variables variables) {
    variables.emplace("HOME", folder_.path());
    return processes_.emplace_back(trainrun_command(arguments), here(variables));
  }

  // What the first of two processes ends with.
  ProcessResult run_two(const Words& arguments) {
    Process& first = start(arguments, torchrun(0, 2));
    start(arguments, torchrun(1, 2)).wait();
    return first.wait();
  }

  std::string port_ = std::to_string(free_port());
  std::list<Process> processes_;
};

TEST_F(ExternalStart, TheSameJobFileTrainsUnderEachManager) {
  write_training_job(folder_);
  ASSERT_EQ(run({"-c", "job.yml", "--set", "output=one"}).status, 0);
  for (const std::string manager : {"torchrun", "slurm", "mpirun"}) {
    processes_.clear();
    for (const int rank : {2, 1, 0}) {
      Variables variables = torchrun(rank, 3);
      if (manager == "slurm") {
        variables = {{"SLURM_PROCID", std::to_string(rank)},
                     {"SLURM_STEP_NUM_TASKS", "3"},
                     {"SLURM_STEP_NODELIST", "127.0.0.[1-3]"},
                     {"MASTER_PORT", port_}};
      } else if (manager == "mpirun") {
        variables = {{"OMPI_COMM_WORLD_RANK", std::to_string(rank)},
                     {"OMPI_COMM_WORLD_SIZE", "3"},
                     {"OMPI_COMM_WORLD_LOCAL_SIZE", "3"},
                     {"MASTER_PORT", port_}};
      }
      start({"-c", "job.yml", "--set", "output=" + manager}, variables);
    }
    for (Process& process : processes_) ASSERT_EQ(process.wait().status, 0) << manager << process.wait();
    EXPECT_THAT(read_text(folder_ / manager / "job.yml"), HasSubstr("workers: 3"));
    EXPECT_TRUE(same_training(folder_ / manager, folder_ / "one"));
  }
}

TEST_F(ExternalStart, ANodesDataAndServersTrainAsTheyDoWithoutAManager) {
  write_training_job(folder_);
  for (const Words& keys :
       {Words{"--set", "strategy=local_sgd", "--set",
              "nodes=[localhost, {data: {train: {inputs: eval_x.npy, labels: eval_y.npy}}}]"},
        Words{"--set", "strategy={name: ps, push_every: 2}", "--set", "nodes={workers: 2, servers: 2}"}}) {
    const Words job = Words{"-c", "job.yml", "--overwrite"} + keys;
    ASSERT_EQ(run(job + Words{"--set", "output=alone"}).status, 0);
    const ProcessResult result = run_two(job + Words{"--set", "output=managed"});
    ASSERT_EQ(result.status, 0) << result;
    EXPECT_TRUE(same_training(folder_ / "managed", folder_ / "alone"));
  }
  EXPECT_TRUE(std::filesystem::exists(folder_ / "managed/logs/server1.log"));
}

TEST_F(ExternalStart, ACommandGetsItsNodesFolderFilesAndVariables) {
  folder_.write("word", "shipped");
  const ProcessResult result =
      run_two({"--set", "nodes=[{workdir: ~/a, env: {V: 1}}, {workdir: ~/b, env: {V: 2}}]", "--set",
               "ship=word", "sh", "-c", "echo $(basename $PWD) $V $(cat word)"});
  EXPECT_EQ(sorted_lines(result.out), Words({"[rank 0] a 1 shipped", "[rank 1] b 2 shipped"})) << result;
}

TEST_F(ExternalStart, WhatTheManagerDecidesIsRefused) {
  folder_.write("hosts", "localhost slots=4");
  EXPECT_TRUE(fails_with(run_two({"--hostfile", "hosts", "true"}), 2, {"Leave out --hostfile"}));
  EXPECT_TRUE(fails_with(run_two({"--include", "localhost:0", "true"}), 2, {"Leave out --include"}));
  EXPECT_TRUE(fails_with(run_two({"--set", "max_restarts=1", "true"}), 2, {"'max_restarts' cannot be"}));
}

TEST_F(ExternalStart, AProcessWithAnotherSecretIsTurnedAway) {
  Process& first = start(rank_program("exchange"), torchrun(0, 2));
  Variables stranger = torchrun(1, 2);
  stranger["TRAINRUN_SECRET"] = "another job's";
  EXPECT_THAT(start(rank_program("exchange"), stranger).wait().err, HasSubstr("not admitted"));
  EXPECT_EQ(start(rank_program("exchange"), torchrun(1, 2)).wait().status, 0);
  EXPECT_THAT(first.wait().out, HasSubstr("got 1"));
}

TEST_F(ExternalStart, AProcessOfTheSameUsersOtherJobIsTurnedAway) {
  write_training_job(folder_);
  const Words job = {"-c", "job.yml", "--set", "output=run"};
  Process& first = start(job, torchrun(0, 2));
  EXPECT_THAT(start(job + Words{"--set", "optimizer.lr=0.3"}, torchrun(1, 2)).wait().err,
              HasSubstr("the same job files"));
  Variables other_run = torchrun(1, 2);
  other_run["TORCHELASTIC_RUN_ID"] = "other";
  EXPECT_THAT(start(job, other_run).wait().err, HasSubstr("not admitted"));
  EXPECT_EQ(start(job, torchrun(1, 2)).wait().status, 0);
  EXPECT_EQ(first.wait().status, 0);
}

TEST_F(ExternalStart, ABadJobEndsEveryProcess) {
  const Words job = {"--set", "modle=1"};
  Process& first = start(job, torchrun(0, 2));
  EXPECT_EQ(start(job, torchrun(1, 2)).wait().status, 2);
  EXPECT_EQ(first.wait().status, 2);
}

TEST_F(ExternalStart, KillingAnyProcessEndsTheJob) {
  for (const bool kill_first : {false, true}) {
    const Words job = Words{"--set", "launch.grace_period=0.2"} + stubborn_command();
    Process& first = start(job, torchrun(0, 2));
    Process& second = start(job, torchrun(1, 2));
    const std::vector<RankPids> ranks = wait_for_ranks(first, 2);
    (kill_first ? first : second).signal(SIGKILL);
    EXPECT_EQ((kill_first ? second : first).wait().status, 1);
    EXPECT_TRUE(eventually([&] { return !any_running(ranks); }));
  }
}

}  // namespace
}  // namespace trainrun::testing
