#include <fmt/ranges.h>
#include <sched.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <list>
#include <set>

#include "tests/support/launching.h"

namespace trainrun::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using LocalLaunch = LaunchTest;

const Words kShortGrace = {"--set", "launch.grace_period=0.2"};

TEST_F(LocalLaunch, SetsTorchrunsVariablesForWorkersOnly) {
  folder_.write(
      "nodes.yml",
      "nodes: [{host: 127.0.0.1, workers: 1, servers: 1}, {host: localhost, workers: 2, chief: true}]");
  const ProcessResult result =
      run({"-c", "nodes.yml", "sh", "-c",
           "echo $TRAINRUN_ROLE $RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE $GROUP_RANK $MASTER_ADDR"},
          {{"MASTER_ADDR", "stale"}});
  EXPECT_EQ(result.status, 0) << result;
  EXPECT_THAT(sorted_lines(result.out),
              ElementsAre("[rank 0] worker 0 3 0 2 0 127.0.0.1", "[rank 1] worker 1 3 1 2 0 127.0.0.1",
                          "[rank 2] worker 2 3 0 1 1 127.0.0.1", "[server 0] server"));
  EXPECT_THAT(result.err, HasSubstr("TRAINRUN_ROLE=server"));
}

TEST_F(LocalLaunch, EndsServersWhenTheWorkersHaveFinished) {
  EXPECT_EQ(run({"-s", "1", "sh", "-c", "[ $TRAINRUN_ROLE = worker ] || sleep 200"}).status, 0);
}

TEST_F(LocalLaunch, OptionsEndAtTheCommand) {
  EXPECT_EQ(run({"-w1", "echo", "-w", "3", "--", "--help", "check"}).out, "[rank 0] -w 3 -- --help check\n");
  EXPECT_EQ(run({"--", "check"}).status, 127);
}

TEST_F(LocalLaunch, PrintsItsHelpAndVersion) {
  EXPECT_THAT(run({"--help"}).out, AllOf(HasSubstr("--overwrite"), HasSubstr("\n  check ")));
  EXPECT_THAT(run({"check", "--help"}).out, HasSubstr("--hostfile"));
  EXPECT_THAT(run({"--version"}).out, ::testing::MatchesRegex("trainrun [0-9.]+\n"));
}

TEST_F(LocalLaunch, TheTopologiesInConfigsRun) {
  const Words show = {"printenv", "WORLD_SIZE"};
  EXPECT_THAT(run(Words{"-c", source_dir() / "configs/local_allreduce.yml"} + show).out,
              HasSubstr("[rank 1] 2"));
  EXPECT_THAT(run(Words{"-c", source_dir() / "configs/remote_allreduce.yml", "--set",
                        "nodes.0.host=localhost", "--set", "nodes.1.host=localhost"} +
                  show)
                  .out,
              HasSubstr("[rank 3] 4"));
}

TEST_F(LocalLaunch, ShowsABarOnATerminal) {
  const std::string command =
      fmt::format("stty cols 120; exec '{}'", fmt::join(trainrun_command(rank_program("report")), "' '"));
  const ProcessResult result =
      run_process({"script", "-qec", command, "/dev/null"}, here({{"TERM", "xterm"}, {"SHELL", "/bin/sh"}}));
  EXPECT_THAT(result.out,
              ::testing::ContainsRegex(
                  "\r100% \\[=+\\] step 3/3  loss 0.5000 \\(avg\\)  [0-9,]+ samples/s  0:00 left"))
      << result;
}

TEST_F(LocalLaunch, BadUsageHasStatusTwoAndMakesNoFolder) {
  folder_.write("bad.yml", "nodes:\n  - host: localhost\n    wokers: 2\n");
  const std::pair<Words, std::string> cases[] = {
      {{}, "nothing to run"},
      {{"--overwite"}, "Did you mean '--overwrite'?"},
      {{"-w", "many", "true"}, "--workers"},
      {{"-w", "0", "true"}, "from 1 to"},
      {{"job.yml"}, "'-c job.yml'"},
      {{"-c", "absent.yml"}, "absent.yml: cannot read"},
      {{"--set", "output=a", "b=c"}, "its own --set"},
      {{"--set", "ouptut=a", "true"}, "Did you mean 'output'?"},
      {{"-c", "bad.yml", "true"}, "bad.yml:3:5: unknown key 'nodes.0.wokers'. Did you mean 'workers'?"}};
  for (const auto& [arguments, message] : cases) {
    const ProcessResult result = run(arguments);
    EXPECT_EQ(result.status, 2) << result;
    EXPECT_THAT(result.err, HasSubstr(message));
  }
  EXPECT_FALSE(fs::exists(folder_ / "runs"));
}

TEST_F(LocalLaunch, KeepsLinesWholeAndSavesThemByRank) {
  const ProcessResult result =
      run({"-w", "3", "--set", "output=run", "sh", "-c",
           "for i in $(seq 300); do printf a$RANK; echo noise >&2; printf 'b%s\\n' $RANK; done; printf end"});
  const Words lines = sorted_lines(result.out);
  EXPECT_EQ(lines.size(), 903);
  EXPECT_THAT(std::set(lines.begin(), lines.end()),
              ElementsAre("[rank 0] a0b0", "[rank 0] end", "[rank 1] a1b1", "[rank 1] end", "[rank 2] a2b2",
                          "[rank 2] end"));
  const Words saved = sorted_lines(read_text(folder_ / "run/logs/rank1.log"));
  EXPECT_EQ(saved.size(), 601);
  EXPECT_THAT(std::set(saved.begin(), saved.end()), ElementsAre("a1b1", "end", "noise"));
}

TEST_F(LocalLaunch, SharesTheCoresThatItMayUse) {
  const Words on_one_core = {"taskset", "-c", std::to_string(sched_getcpu())};
  const Words show = {"--", "sh", "-c",
                      "echo $OMP_NUM_THREADS $OMP_WAIT_POLICY $(cut -d' ' -f41 /proc/self/stat)"};
  const auto first_line = [&](const Words& options) {
    const Words clean = {"env", "-u", "OMP_NUM_THREADS", "-u", "OMP_WAIT_POLICY"};
    return sorted_lines(run_process(clean + on_one_core + trainrun_command(options + show)).out).at(0);
  };
  EXPECT_EQ(first_line({}), fmt::format("[rank 0] 1 {}", SCHED_BATCH));
  EXPECT_EQ(first_line({"-w", "2"}), fmt::format("[rank 0] 1 passive {}", SCHED_BATCH));
  EXPECT_EQ(first_line({"--set", "train.threads=3"}), fmt::format("[rank 0] 3 passive {}", SCHED_BATCH));
}

TEST_F(LocalLaunch, ChoosesDevicesAmongTheInheritedOnes) {
  const auto visible = [&](const Words& options) {
    return run(options + Words{"--", "printenv", "CUDA_VISIBLE_DEVICES"},
               {{"CUDA_VISIBLE_DEVICES", "4,6,7"}});
  };
  EXPECT_EQ(visible({}).out, "[rank 0] 4,6,7\n");
  EXPECT_EQ(visible({"-w", "1", "--set", "nodes.devices=[2, 0]"}).out, "[rank 0] 7,4\n");
  EXPECT_EQ(visible({"-w", "3", "--include", "localhost:1"}).out, "[rank 0] 6\n");
  EXPECT_THAT(visible({"--set", "nodes.devices=[3]"}).err, HasSubstr("names GPU 3"));
}

TEST_F(LocalLaunch, NamesTheRankThatFailedAndTakesItsStatus) {
  const ProcessResult result =
      run({"-w", "3", "sh", "-c", "[ $RANK = 1 ] || exec sleep 200; echo my reason; exit 7"});
  EXPECT_EQ(result.status, 7);
  EXPECT_THAT(result.err, AllOf(HasSubstr("rank 1 (localhost, pid"), HasSubstr("logs/rank1.log"),
                                ::testing::EndsWith("    my reason\n"), Not(HasSubstr("rank 0"))));
}

TEST_F(LocalLaunch, DoesNotBlameARankThatLostItsPeer) {
  const ProcessResult joined = run(Words{"-w", "2"} + rank_program("fail"));
  EXPECT_EQ(joined.status, 2);
  EXPECT_THAT(joined.err, AllOf(HasSubstr("error: rank 1 ("), HasSubstr("label 12 is out of range.")));

  const std::string script =
      "if [ $RANK = 0 ]; then echo Connection closed by peer; touch gone; exit 1; fi;"
      "until [ -e gone ]; do sleep 0.05; done; exit 9";
  const ProcessResult launched = run({"-w", "2", "sh", "-c", script});
  EXPECT_EQ(launched.status, 9) << launched;
}

TEST_F(LocalLaunch, AProgramJoinsTheJobThroughItsAgent) {
  const ProcessResult result =
      run(Words{"--set", "nodes=[{workers: 2}, {workers: 1}]", "--set", "train.threads=2"} +
          rank_program("exchange"));
  EXPECT_THAT(sorted_lines(result.out),
              ElementsAre("[rank 0] node 0 threads 2 got 1", "[rank 1] node 0 threads 2 got 2",
                          "[rank 2] node 1 threads 2 got 0"))
      << result;
}

TEST_F(LocalLaunch, TenJobsRunAtOnceWithFoldersAndPortsOfTheirOwn) {
  std::list<Process> jobs;
  const Words wait_for_all = {"sh", "-c", "echo $MASTER_PORT; until [ -e go ]; do sleep 0.1; done"};
  for (int i = 0; i < 10; ++i)
    jobs.emplace_back(trainrun_command(Words{"--set", "launch.ports=21000-21020"} + wait_for_all), here());
  std::set<std::string> ports;
  for (Process& job : jobs) {
    ASSERT_TRUE(eventually([&] { return !job.out().empty(); })) << job.err();
    ports.insert(job.out());
  }
  folder_.write("go", "");
  for (Process& job : jobs) EXPECT_EQ(job.wait().status, 0);
  EXPECT_EQ(ports.size(), 10);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_ / "runs"), {}), 10);
}

TEST_F(LocalLaunch, EndsWhatAFinishedRankLeftBehind) {
  const ProcessResult result = run({"--", "sh", "-c", "setsid sleep 200 & echo $!"});
  EXPECT_EQ(result.status, 0);
  EXPECT_FALSE(is_running(std::stoi(result.out.substr(9))));
}

TEST_F(LocalLaunch, ASignalEndsThisJobAndNoOther) {
  const Words job = trainrun_command(Words{"-w", "2"} + kShortGrace + stubborn_command());
  const Process twin(job, here());
  const std::vector<RankPids> twin_ranks = wait_for_ranks(twin, 2);
  for (const int signal : {SIGINT, SIGTERM, SIGKILL}) {
    Process launcher(job, here());
    const std::vector<RankPids> ranks = wait_for_ranks(launcher, 2);
    launcher.signal(signal);
    EXPECT_EQ(launcher.wait().status, 128 + signal);
    EXPECT_TRUE(signal == SIGKILL ? eventually([&] { return !any_running(ranks); }) : !any_running(ranks));
  }
  for (const RankPids& pids : twin_ranks) EXPECT_TRUE(is_running(pids.rank) && is_running(pids.grandchild));
}

TEST_F(LocalLaunch, ASecondInterruptDoesNotWaitForTheGracePeriod) {
  Process launcher(trainrun_command({"--set", "launch.grace_period=1000", "sh", "-c",
                                     "trap 'echo saving' INT; echo ready; while :; do sleep 0.05; done"}),
                   here());
  for (const char* word : {"ready", "saving"}) {
    ASSERT_TRUE(eventually([&] { return launcher.out().find(word) != std::string::npos; }));
    launcher.signal(SIGINT);
  }
  EXPECT_EQ(launcher.wait().status, 130);
}

// 0 if there is no such process.
pid_t parent_of(pid_t pid) {
  std::string stat;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), stat);
  return stat.empty() ? 0 : std::stoi(stat.substr(stat.rfind(')') + 4));
}

std::vector<pid_t> children_of(pid_t parent) {
  std::vector<pid_t> children;
  for (const fs::path& entry : fs::directory_iterator("/proc")) {
    const pid_t pid = std::atoi(entry.filename().c_str());
    if (parent_of(pid) == parent) children.push_back(pid);
  }
  return children;
}

TEST_F(LocalLaunch, AKilledTrainerIsBlamedAndNotThoseWhoWaitForIt) {
  write_training_job(folder_);
  for (const char* nodes : {"nodes.workers=3", "nodes=[localhost, localhost, localhost]"}) {
    Process launcher(trainrun_command({"-c", "job.yml", "--set", "train.steps=100000000", "--set", nodes}),
                     here());
    ASSERT_TRUE(eventually([&] { return !launcher.out().empty(); })) << launcher.err();
    std::vector<pid_t> ranks;
    for (const pid_t keeper : children_of(launcher.pid())) {
      for (const pid_t rank : children_of(children_of(keeper).at(0))) ranks.push_back(rank);
    }
    ASSERT_EQ(ranks.size(), 3);
    ::kill(ranks[1], SIGKILL);
    const ProcessResult result = launcher.wait();
    EXPECT_EQ(result.status, 137);
    EXPECT_THAT(result.err, HasSubstr(fmt::format("pid {}) was killed by signal 9", ranks[1])));
    EXPECT_TRUE(std::ranges::none_of(ranks, is_running));
  }
}

TEST_F(LocalLaunch, NothingSurvivesTheDeathOfARankOrOfEitherHalfOfItsAgent) {
  for (const std::string victim : {"rank", "agent", "keeper", "keeper of a stopped agent"}) {
    Process launcher(
        trainrun_command(Words{"--set", "nodes=[localhost, localhost]"} + kShortGrace + stubborn_command()),
        here());
    const std::vector<RankPids> ranks = wait_for_ranks(launcher, 2);
    if (victim.ends_with("stopped agent")) {
      ::kill(ranks[1].agent, SIGSTOP);
      const std::string status = fmt::format("/proc/{}/status", ranks[1].agent);
      ASSERT_TRUE(eventually([&] { return run_process({"grep", "-q", "^State:.T", status}).status == 0; }));
    }
    const pid_t pid = victim == "rank"    ? ranks[1].rank
                      : victim == "agent" ? ranks[1].agent
                                          : parent_of(ranks[1].agent);
    // If the agent or its keeper is gone already, this would be our own process group, or init.
    ASSERT_GT(pid, 1) << launcher.err();
    ::kill(pid, SIGKILL);
    const ProcessResult result = launcher.wait();
    EXPECT_EQ(result.status, victim == "rank" ? 137 : 1) << victim;
    EXPECT_THAT(result.err,
                HasSubstr(victim == "rank" ? "was killed by signal 9" : "lost localhost (rank 1)"));
    EXPECT_TRUE(eventually([&] { return !any_running(ranks); })) << victim;
  }
}

}  // namespace
}  // namespace trainrun::testing
