#include <sys/stat.h>

#include "core/base/cores.h"
#include "core/config/topology.h"
#include "tests/e2e/runs/runs_fixture.h"
#include "tests/support/ssh_server.h"

namespace trainrun::testing {
namespace {

class Sweep : public RunsTest {
 protected:
  static Words sweep_of(const Words& varied, const Overrides& overrides = {}, const Words& options = {}) {
    Words words = Words{"sweep"} + job_with(overrides + Words{"output=sweep"});
    for (const std::string& key : varied) words = words + Words{"--vary", key};
    return words + options;
  }
  static std::string trial(int number) { return fmt::format("sweep/trial-{:03}", number); }
  json record() const { return json::parse(read_text(folder_ / "sweep/sweep.json")); }
  Words states() const {
    Words all;
    for (const json& entry : json(record()["trials"])) all.push_back(entry["state"]);
    return all;
  }
  Config job_of(int number) const { return Config::load({folder_ / trial(number) / "job.yml"}, {}); }
  std::string log_of(int number) const { return read_text(folder_ / trial(number) / "logs/launcher.log"); }
};

TEST_F(Sweep, OfTwelveTrialsThatIsKilledHalfwayRepeatsNoFinishedOneAndLeavesNoProcess) {
  const Words command =
      sweep_of({"strategy.from_step=[99, 6]", "optimizer.lr=[0.01, 0.02, 0.05, 0.1, 0.2, 0.4]"},
               {"strategy=crawling", "checkpoint.every=2"}, {"-w", "2", "--keep-all"});
  Process first(trainrun_command(command), pausing(1'000'000));
  // Both slots are then held up, so exactly six trials have finished.
  for (const int number : {7, 8})
    ASSERT_TRUE(eventually([&] { return fs::exists(folder_ / trial(number) / "checkpoints/step-2"); }));
  EXPECT_TRUE(fails_with(trainrun(command), 2, {"in use"}));
  EXPECT_EQ(listed("sweep")["step"], 6);
  EXPECT_GE(own_processes().size(), 7);
  first.signal(SIGKILL);
  first.wait();
  EXPECT_TRUE(leaves_no_process());
  EXPECT_EQ(listed("sweep")["state"], "killed");
  EXPECT_EQ(std::ranges::count(states(), "finished"), 6);
  Words logs;
  for (int number = 1; number <= 6; ++number) logs.push_back(log_of(number));
  // As if the kill had come between a trial's end and its entry in the record.
  json behind = record();
  behind["trials"][5]["state"] = "running";
  folder_.write("sweep/sweep.json", behind.dump());

  const ProcessResult second = trainrun(command);
  ASSERT_EQ(second.status, 0) << second;
  EXPECT_EQ(states(), Words(12, "finished"));
  EXPECT_THAT(log_of(7), HasSubstr("Going on from step"));
  json trials = record()["trials"];
  for (int number = 1; number <= 6; ++number) {
    EXPECT_EQ(log_of(number), logs[number - 1]);
    EXPECT_TRUE(same_training(folder_ / trial(number + 6), folder_ / trial(number)));
    EXPECT_EQ(trials[number - 1]["score"], metrics_in(trial(number)).evaluations.back().loss);
  }
  ASSERT_EQ(trainrun(job_with({"optimizer.lr=0.05", "output=alone"})).status, 0);
  EXPECT_TRUE(same_training(folder_ / trial(3), folder_ / "alone"));

  std::sort(trials.begin(), trials.end(), [](const json& a, const json& b) { return a["rank"] < b["rank"]; });
  const std::string table = second.out.substr(second.out.find("\nrank "));
  for (int place = 1; place < 12; ++place) {
    EXPECT_LE(trials[place - 1]["score"], trials[place]["score"]);
    EXPECT_LT(table.find(trials[place - 1]["name"].get<std::string>()),
              table.find(trials[place]["name"].get<std::string>()));
  }
  EXPECT_EQ(record()["best"], trials[0]["name"]);
  EXPECT_TRUE(leaves_no_process());
}

TEST_F(Sweep, DropsAHopelessTrialAndGoesOnAfterAFailedOne) {
  // The fourth learns nothing, and is slow enough to be judged before it ends.
  folder_.write("slow.yml",
                "strategy: {name: crawling, from_step: 999}\ntrain: {steps: 400, eval_every: 50}");
  const Words command = Words{"sweep", "-c", "job.yml", "-c", "slow.yml", "--set", "output=sweep"} +
                        Words{"--set", "data.eval={inputs: train_x.npy, labels: train_y.npy}"};
  ASSERT_EQ(trainrun(command + Words{"--vary", "optimizer.lr=[0.1, 0.2, 0.3]"}).status, 0);
  const Words more{"--vary", "optimizer=[{lr: 1e-9}, {lr: 1e30, weight_decay: 1}]", "--vary",
                   "strategy.from_step=[102]"};
  const ProcessResult result = trainrun(command + more, 400);
  ASSERT_EQ(result.status, 0) << result;
  EXPECT_EQ(states(), (Words{"finished", "finished", "finished", "dropped", "failed"}));
  EXPECT_EQ(record()["trials"][3]["rank"], 4);
  EXPECT_EQ(listed(trial(4))["state"], "stopped");
  EXPECT_THAT(record()["trials"][4]["error"].get<std::string>(), HasSubstr("rank 0"));
  EXPECT_THAT(trainrun(command + more).err, Not(HasSubstr("starts on")));
  EXPECT_THAT(trainrun(command + more + Words{"--retry-failed"}).err,
              AllOf(HasSubstr("Running 1 of 5"), HasSubstr("trial-005")));
}

TEST_F(Sweep, StartsNothingIfAnyTrialIsAtFault) {
  const auto refuses = [&](const Words& command, const Words& parts) {
    EXPECT_TRUE(fails_with(trainrun(command), 2, parts));
    EXPECT_FALSE(fs::exists(folder_ / "sweep"));
  };
  refuses(sweep_of({"optimizer.lr=[0.1, -1]"}), {"trial-002 (optimizer.lr=-1)", "no trial was started"});
  refuses(sweep_of({"optimizer.rl=[0.1]"}, {}, {"--detach"}), {"unknown key 'optimizer.rl'"});
  refuses(sweep_of({"optimizer.lr=0.1,0.2"}), {"must be a list"});
  refuses(sweep_of({"optimizer.lr=[0.1]"}, {}, {"--trial-workers", "2"}), {"--trial-workers"});
  refuses({"sweep", "-c", "job.yml", "--vary", "optimizer.lr=[0.1]"}, {"Set 'output'"});
}

TEST_F(Sweep, KeepsItsFolderToOneJobAndRanksByAnyMetric) {
  const Words rates{"optimizer.lr=[1e-9, 0.5]"};
  EXPECT_TRUE(
      fails_with(trainrun(sweep_of(rates, {}, {"--metric", "mae"})), 2, {"--minimize or --maximize"}));
  const ProcessResult unreported = trainrun(sweep_of(rates, {}, {"--metric", "mae", "--minimize"}));
  EXPECT_TRUE(fails_with(unreported, 2, {"Use one of: loss, accuracy"}));
  EXPECT_THAT(unreported.out + unreported.err,
              AllOf(Not(HasSubstr("The best")), Not(HasSubstr("same command"))));
  EXPECT_EQ(record()["metric"], "loss");
  ASSERT_EQ(trainrun(sweep_of(rates, {}, {"--metric", "accuracy"})).status, 0);
  const json trials = record()["trials"];
  EXPECT_EQ(trials[1]["settings"], json({{"optimizer.lr", 0.5}}));
  EXPECT_EQ(trials[1]["score"], *metrics_in(trial(2)).evaluations.back().accuracy);
  EXPECT_EQ(trials[1]["rank"], trials[1]["score"] > trials[0]["score"] ? 1 : 2);
  ASSERT_EQ(trainrun(sweep_of(rates, {}, {"--minimize"})).status, 0);
  ASSERT_EQ(trainrun(sweep_of(rates)).status, 0);
  EXPECT_EQ(record()["goal"], "minimize");
  EXPECT_EQ(record()["trials"][1]["rank"], trials[1]["score"] < trials[0]["score"] ? 1 : 2);
  EXPECT_TRUE(fails_with(trainrun(sweep_of(rates, {"train.seed=8"})), 2, {"a sweep of another job"}));
  fs::remove(folder_ / "sweep/sweep.json");
  EXPECT_TRUE(fails_with(trainrun(sweep_of(rates)), 2, {"is no trial of this sweep"}));
}

TEST_F(Sweep, IsReportedAsAWholeAndRefusesOtherData) {
  const auto write_rows = [&](int count) {
    std::string rows = "x,y\n";
    for (int row = 0; row < count; ++row) rows += fmt::format("{},{}e-3\n", row, row % 2);
    folder_.write("t.csv", rows);
  };
  folder_.write("t.yml",
                "{model: {type: sequential, layers: [linear: 1]}, loss: mse, output: sweep, device: cpu,\n"
                " data: {format: csv, train: t.csv, label: y}, train: {steps: 2, batch_size: 4}}");
  const auto sweep_rates = [&](const std::string& rates) {
    return trainrun({"sweep", "-c", "t.yml", "--vary", "optimizer.lr=" + rates});
  };
  write_rows(20);
  ASSERT_EQ(sweep_rates("[0.1, 0.2]").status, 0);
  ASSERT_EQ(trainrun({"report", "sweep"}).status, 0);
  EXPECT_THAT(read_text(folder_ / "report.html"), AllOf(HasSubstr(trial(1)), HasSubstr(trial(2))));
  write_rows(10);
  EXPECT_TRUE(fails_with(sweep_rates("[0.1, 0.3]"), 2, {"of other data"}));
  write_rows(20);
  EXPECT_EQ(sweep_rates("[0.1, 0.3]").status, 0);
}

TEST_F(Sweep, KeepsAVariedKeyInsideAVariedSectionAndIsOfferedToStopAndLogs) {
  const ProcessResult result = trainrun(
      sweep_of({"optimizer.lr=[0.03]", "optimizer=[{type: adam}, {type: rmsprop}]"}, {"train.steps=2"}));
  ASSERT_EQ(result.status, 0) << result;
  for (const int number : {1, 2}) EXPECT_EQ(job_of(number)["optimizer"]["lr"].number(kPositive), 0.03);
  for (const char* command : {"stop", "logs"})
    EXPECT_EQ(trainrun({"--complete", command, "sw"}).out, "files\nsweep\t\nsweep/\t\n");
  EXPECT_EQ(trainrun({"--complete", "report", "sw"}).out, "files\nsweep/\t\n");
}

TEST_F(Sweep, SaysWhenItRanksByLossesThatDiffer) {
  const Words losses{"loss.label_smoothing=[0, 0.5]"};
  const Overrides job{"loss=cross_entropy", "train.steps=2"};
  EXPECT_THAT(trainrun(sweep_of(losses, job)).err, HasSubstr("like with like"));
  const ProcessResult result = trainrun(sweep_of(losses, job, {"--metric", "accuracy"}));
  EXPECT_EQ(result.status, 0) << result;
  EXPECT_THAT(result.err, Not(HasSubstr("like with like")));
}

TEST_F(Sweep, RefusesAJobFromAPipeWhichARunThatDetachesTakes) {
  const auto piped = [&](const Words& words) {
    return run_process(
        Words{"sh", "-c", R"(echo 'train: {steps: 3}' | "$@")", "sh"} +
            trainrun_command(words + Words{"-c", "job.yml", "-c", "/dev/stdin", "--set", "output=run"}),
        pausing(0));
  };
  EXPECT_TRUE(fails_with(piped({"sweep", "--vary", "train.seed=[1]"}), 2, {"/dev/stdin", "regular file"}));
  EXPECT_TRUE(fails_with(piped({"--continue"}), 2, {"/dev/stdin", "regular file"}));
  ASSERT_EQ(piped({"--detach"}).status, 0);
  EXPECT_TRUE(leaves_no_process());
  EXPECT_EQ(metrics_in("run").losses.size(), 3);
}

TEST_F(Sweep, IsAsPrivateAsItsDataAndRanksByTheTrainingLossWithoutAnEvaluation) {
  fs::permissions(folder_ / "train_x.npy", fs::perms::owner_read);
  const mode_t usual_mask = ::umask(022);
  const ProcessResult result =
      trainrun(sweep_of({"optimizer.lr=[0.1]"}, {"data.eval=null", "train.steps=2"}));
  ::umask(usual_mask);
  EXPECT_THAT(result.out, HasSubstr("training loss")) << result;
  const std::vector<double> losses = metrics_in(trial(1)).losses;
  EXPECT_DOUBLE_EQ(record()["trials"][0]["score"], (losses.at(0) + losses.at(1)) / 2);
  EXPECT_EQ(static_cast<int>(fs::status(folder_ / "sweep/sweep.json").permissions()) & 0077, 0);
}

TEST_F(Sweep, DetachesFillsHostsAndCoresAndIsStoppedAsAWhole) {
  const SshServer server;
  folder_.write("nodes.yml", topology_of({"{host: localhost}",
                                          server.node("env: {TRAINRUN_TEST_PAUSE_MS: 20, WORD: hunter2}")}));
  const std::string crawling = (build_dir() / "tests/plugins/crawling.so").string();
  const ProcessResult started = trainrun(
      sweep_of({"train.seed=[1, 2, 3]"}, {"strategy=" + crawling, "train.steps=100000", "train.threads=null"},
               {"-c", "nodes.yml", "--detach"}),
      20);
  ASSERT_EQ(started.out, "sweep\n") << started;
  ASSERT_TRUE(reaches_step(trial(1), 2) && reaches_step(trial(2), 2));
  for (const pid_t pid : own_processes())
    EXPECT_THAT(run_process({"cat", fmt::format("/proc/{}/cmdline", pid)}).out, Not(HasSubstr("hunter2")));
  EXPECT_EQ(trainrun({"stop", "sweep"}).status, 0);
  EXPECT_EQ(states(), (Words{"stopped", "stopped", "pending"}));
  for (const int number : {1, 2}) {
    const Config job = job_of(number);
    EXPECT_EQ(read_topology(job["nodes"]).nodes.at(0).port, number == 1 ? 0 : server.port());
    EXPECT_EQ(job["train"]["threads"].integer(kSize), std::max(1, usable_cores().count / 2));
    EXPECT_THAT(log_of(number), HasSubstr("To go on from step"));
  }
  EXPECT_NE(run_process({"grep", "-r", "hunter2", "sweep"}, here()).status, 0);
  EXPECT_THAT(trainrun({"logs", "sweep"}).out,
              HasSubstr("trial-002 (train.seed=2) starts on " + server.name()));
  EXPECT_TRUE(leaves_no_process());
}

TEST_F(Sweep, GivesEachTrialItsOwnGpus) {
  const Overrides gpus{"device=delayed", "train.steps=2",
                       "nodes=[{host: localhost, workers: auto, env: {TRAINRUN_DELAYED_GPUS: a b c d e}}]"};
  const ProcessResult result = trainrun(sweep_of({"train.seed=[1, 2]"}, gpus, {"--trial-workers", "2"}));
  ASSERT_EQ(result.status, 0) << result;
  EXPECT_THAT(result.err, HasSubstr("1 of the workers fit in no trial"));
  EXPECT_EQ(read_topology(job_of(1)["nodes"]).nodes.at(0).devices, (std::vector{0, 1}));
  EXPECT_EQ(read_topology(job_of(2)["nodes"]).nodes.at(0).devices, (std::vector{2, 3}));
  EXPECT_EQ(read_topology(job_of(2)["nodes"]).workers(), 2);
}

TEST_F(Sweep, TakesAProgramThatTrains) {
  const ProcessResult result =
      trainrun({"sweep", "--set", "output=sweep", "--vary", "optimizer.lr=[0.01, 0.02]", "-w", "2",
                build_dir() / "tests/api_program", "fit"});
  ASSERT_EQ(result.status, 0) << result;
  EXPECT_EQ(states(), Words(2, "finished"));
  EXPECT_LT(metrics_in(trial(1)).learning_rates.at(0), metrics_in(trial(2)).learning_rates.at(0));
}

TEST_F(Sweep, EndsIfTheJobIsEditedMeanwhile) {
  Process sweep(
      trainrun_command(sweep_of({"train.seed=[1, 2]"}, {"strategy=crawling", "train.steps=100000"})),
      pausing(10));
  ASSERT_TRUE(reaches_step(trial(1), 1));
  folder_.write("job.yml",
                read_text(folder_ / "job.yml") + "loss: {type: cross_entropy, label_smoothing: 0.1}\n");
  EXPECT_EQ(trainrun({"stop", trial(1)}).status, 0);
  EXPECT_TRUE(fails_with(sweep.wait(), 2, {"has been edited"}));
  EXPECT_EQ(states(), (Words{"stopped", "pending"}));
}

TEST_F(Sweep, PassesOverAHostThatHasGoneAway) {
  const SshServer server;
  folder_.write("nodes.yml",
                topology_of({server.node("env: {TRAINRUN_TEST_PAUSE_MS: 10}"), "{host: localhost}"}));
  const std::string crawling = (build_dir() / "tests/plugins/crawling.so").string();
  Process sweep(
      trainrun_command(sweep_of({"train.seed=[1, 2, 3, 4]"},
                                {"strategy=" + crawling, "train.steps=100000", "train.eval_every=100000"},
                                {"-c", "nodes.yml"})),
      pausing(10));
  ASSERT_TRUE(reaches_step(trial(1), 1) && reaches_step(trial(2), 1));
  ::kill(server.pid(), SIGKILL);
  EXPECT_EQ(trainrun({"stop", trial(1)}).status, 0);
  ASSERT_TRUE(eventually([&] { return sweep.err().find("gets no more trials") != std::string::npos; }));
  EXPECT_EQ(trainrun({"stop", trial(2)}).status, 0);
  ASSERT_TRUE(reaches_step(trial(3), 1));
  sweep.signal(SIGTERM);
  EXPECT_EQ(sweep.wait().status, 128 + SIGTERM);
  EXPECT_EQ(states(), (Words{"stopped", "stopped", "stopped", "pending"}));
}

}  // namespace
}  // namespace trainrun::testing
