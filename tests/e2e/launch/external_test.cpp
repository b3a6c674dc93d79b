#include <csignal>
#include <list>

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

TEST_F(ExternalStart, AProcessWithAnotherSecretIsTurnedAway) {
  Process& first = start(rank_program("exchange"), torchrun(0, 2));
  Variables stranger = torchrun(1, 2);
  stranger["TRAINRUN_SECRET"] = "another job's";
  EXPECT_THAT(start(rank_program("exchange"), stranger).wait().err, HasSubstr("not admitted"));
  EXPECT_EQ(start(rank_program("exchange"), torchrun(1, 2)).wait().status, 0);
  EXPECT_THAT(first.wait().out, HasSubstr("got 1"));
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
