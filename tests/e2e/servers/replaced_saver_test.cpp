// Rank 0 of an asynchronous job orders the saves, and may be killed and started again in the middle of one.
#include <utility>

#include "tests/e2e/servers/rows_job.h"
#include "tests/support/ssh_server.h"

namespace trainrun::testing {
namespace {

class ReplacedSaver : public RowsJob {
 protected:
  void launch_endless(const Overrides& overrides) {
    launch(
        Words{"nodes=[{workers: 1, servers: 2}]", "strategy={name: ps, sync: asp}", "train.epochs=100000"} +
        overrides);
    go_on();
  }

  std::int64_t newest_checkpoint() const {
    std::int64_t newest = 0;
    std::error_code absent;
    for (const fs::directory_entry& entry : fs::directory_iterator(output() / "checkpoints", absent)) {
      const std::string name = entry.path().filename();
      if (name.starts_with("step-")) newest = std::max<std::int64_t>(newest, std::stoll(name.substr(5)));
    }
    return newest;
  }

  void await_checkpoints(int count) const {
    for (int seen = 0; seen < count; ++seen) {
      const std::int64_t before = newest_checkpoint();
      ASSERT_TRUE(eventually([&] { return newest_checkpoint() > before; })) << launcher_->err();
    }
  }

  void expect_saves_to_outlive_three_kills() {
    for (int life = 0; life < 3; ++life) {
      ASSERT_NO_FATAL_FAILURE(await_checkpoints(3));
      await_successor("RANK=0", signal("RANK=0", SIGKILL));
    }
    ASSERT_NO_FATAL_FAILURE(await_checkpoints(3));
    launcher_->signal(SIGTERM);
    const ProcessResult stopped = launcher_->wait();
    ASSERT_EQ(stopped.status, 128 + SIGTERM) << stopped;
    const ProcessResult resumed =
        run_trainrun({"--resume", output(), "--set", fmt::format("train.steps={}", newest_checkpoint() + 5)});
    EXPECT_EQ(resumed.status, 0) << resumed;
    EXPECT_THAT(resumed.err, ::testing::Not(HasSubstr("damaged")));
  }
};

TEST_F(ReplacedSaver, SavesByStepsGoOn) {
  launch_endless({"checkpoint.every=1"});
  expect_saves_to_outlive_three_kills();
}

TEST_F(ReplacedSaver, SavesByTimeGoOn) {
  launch_endless({"checkpoint.every=0.001s"});
  expect_saves_to_outlive_three_kills();
}

TEST_F(ReplacedSaver, SavesFromAnotherHostGoOn) {
  const SshServer host;
  launch_endless(
      {fmt::format("nodes=[{}, {{workers: 0, servers: 2}}]", host.node("workers: 1, env: {TEST_JOB: }")),
       "launch.ssh_config=/dev/null", "checkpoint.every=1"});
  expect_saves_to_outlive_three_kills();
}

TEST_F(ReplacedSaver, ObeysAtOnceASignalThatItsPredecessorMissed) {
  constexpr int kSteps = 3000;
  launch_endless({"checkpoint.every=0.05s"});
  ASSERT_TRUE(eventually([&] { return newest_checkpoint() >= kSteps; }));
  signal("RANK=0", SIGSTOP);
  std::ptrdiff_t steps = 0;
  ASSERT_TRUE(eventually([&] {
    std::this_thread::sleep_for(500ms);
    const std::ptrdiff_t before = std::exchange(steps, std::ssize(metric("step")));
    return steps == before;
  }));
  launcher_->signal(SIGTERM);
  ASSERT_TRUE(eventually([&] { return launcher_->err().find("Saving a checkpoint") != std::string::npos; }));
  signal("RANK=0", SIGKILL);
  const ProcessResult stopped = launcher_->wait();
  ASSERT_EQ(stopped.status, 128 + SIGTERM) << stopped;
  EXPECT_GE(newest_checkpoint(), steps - 1);
  EXPECT_LT(newest_checkpoint(), steps + kSteps / 2);
}

TEST_F(ReplacedSaver, StartsAfterTheCheckpointThatTheJobWentOnFromIsGone) {
  launch_endless({"checkpoint.every=5", "checkpoint.keep=1"});
  ASSERT_NO_FATAL_FAILURE(await_checkpoints(1));
  launcher_->signal(SIGTERM);
  ASSERT_EQ(launcher_->wait().status, 128 + SIGTERM);
  const fs::path resumed = output() / fmt::format("checkpoints/step-{}", newest_checkpoint());
  launcher_.emplace(trainrun_command({"--resume", output()}),
                    ProcessOptions{.environment = {{"TEST_JOB", folder_.path()}}});
  ASSERT_TRUE(eventually([&] { return !fs::exists(resumed); })) << launcher_->err();
  expect_saves_to_outlive_three_kills();
}

TEST_F(ReplacedSaver, IsNotStartedAgainAloneIfItKnowsWhichCheckpointIsBest) {
  launch_endless({"checkpoint.keep_best=true", "data.eval=" + files("same")});
  signal("RANK=0", SIGKILL);
  EXPECT_EQ(launcher_->wait().status, 128 + SIGKILL);
}

}  // namespace
}  // namespace trainrun::testing
