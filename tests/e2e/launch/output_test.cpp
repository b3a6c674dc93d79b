#include "tests/support/launching.h"

namespace trainrun::testing {
namespace {

namespace fs = std::filesystem;
using OutputFolder = LaunchTest;

const Words kToRun = {"--set", "output=run"};
const Words kOverwrite = kToRun + Words{"--overwrite"};

TEST_F(OutputFolder, HoldsWhatRankZeroReportedAndMade) {
  const ProcessResult result = run(kToRun + Words{"-w", "2"} + rank_program("report"));
  ASSERT_EQ(result.status, 0) << result;
  EXPECT_THAT(result.out,
              AllOf(HasSubstr("step 3/3  loss 0.5000"), HasSubstr("accuracy 75.00%"), Not(HasSubstr("\r"))));
  EXPECT_THAT(read_text(folder_ / "run/metrics.jsonl"),
              ::testing::EndsWith(
                  R"({"event":"step","step":3,"loss":0.5,"grad_norm":2.0,"lr":0.25,"step_ms":9.0,"a\"b":7.0})"
                  "\n"
                  R"({"event":"eval","step":3,"loss":0.125,"accuracy":0.75,"samples":9})"
                  "\n"));
  // 18 samples in 1 + 4 + 9 ms.
  EXPECT_THAT(read_text(folder_ / "run/summary.json"),
              AllOf(HasSubstr("\"steps\": 3"), HasSubstr("\"samples_per_second\": 1285.71"),
                    HasSubstr("\"median_step_ms\": 4.0"), HasSubstr("\"accuracy\": 0.75")));
  EXPECT_EQ(fs::file_size(folder_ / "run/model.safetensors"), 3'000'000);
}

TEST_F(OutputFolder, IsReplacedOnlyOnRequestAndKeepsTheUsersFiles) {
  ASSERT_EQ(run(kToRun + Words{"-w", "2"} + rank_program("report")).status, 0);
  folder_.write("run/notes.txt", "mine");
  folder_.write("run/logs/mine.log", "mine");

  EXPECT_THAT(run(kToRun + Words{"true"}).err, HasSubstr("--overwrite"));
  EXPECT_EQ(run(kOverwrite + Words{"--set", "model.type=nonsense"}).status, 2);
  EXPECT_EQ(run(kOverwrite + Words{"no-such-command"}).status, 127);
  EXPECT_TRUE(fs::exists(folder_ / "run/model.safetensors") && fs::exists(folder_ / "run/summary.json"));

  EXPECT_EQ(run(kOverwrite + Words{"true"}).status, 0);
  for (const char* gone : {"model.safetensors", "summary.json", "metrics.jsonl", "logs/rank1.log"}) {
    EXPECT_FALSE(fs::exists(folder_ / "run" / gone)) << gone;
  }
  EXPECT_EQ(read_text(folder_ / "run/notes.txt") + read_text(folder_ / "run/logs/mine.log"), "minemine");
}

TEST_F(OutputFolder, NeverReplacesFilesThatNoRunWrote) {
  for (const std::string name : {"job.yml", "model.safetensors"}) {
    const fs::path mine = folder_.write("run/" + name, "mine");
    EXPECT_EQ(run(kOverwrite + Words{"true"}).status, 2);
    EXPECT_EQ(read_text(mine), "mine");
    fs::remove(mine);
  }
}

TEST_F(OutputFolder, SetsAsideAUsersFileThatHasTheNameOfAResult) {
  folder_.write("run/config.json", "mine");
  const ProcessResult result = run(kToRun + rank_program("report"));
  EXPECT_THAT(result.err, HasSubstr("config.json.orig"));
  EXPECT_EQ(run(kOverwrite + rank_program("report")).status, 0);
  EXPECT_EQ(read_text(folder_ / "run/config.json") + read_text(folder_ / "run/config.json.orig"), "{}mine");
  EXPECT_FALSE(fs::exists(folder_ / "run/config.json.orig.orig"));
}

TEST_F(OutputFolder, ServesOneJobAtATime) {
  const Process first(trainrun_command(kToRun + Words{"sh", "-c", "echo up; sleep 200"}), here());
  ASSERT_TRUE(eventually([&] { return !first.out().empty(); }));
  EXPECT_THAT(run(kOverwrite + Words{"true"}).err, HasSubstr("in use"));
}

TEST_F(OutputFolder, AJobMayGoOnFromTheWeightsThatItReplaces) {
  write_training_job(folder_);
  const Words job = {"-c", "job.yml"};
  const Words from_run = {"--set", "model.weights=run/model.safetensors"};
  ASSERT_EQ(run(job + kToRun).status, 0);
  ASSERT_EQ(run(job + from_run + Words{"--set", "output=elsewhere"}).status, 0);
  const std::string before = read_text(folder_ / "run/model.safetensors");

  EXPECT_EQ(run(job + from_run + kOverwrite + Words{"--set", "optimizer.lr=1e30"}).status, 1);
  EXPECT_EQ(read_text(folder_ / "run/model.safetensors"), before);
  EXPECT_EQ(run(job + from_run + kOverwrite).status, 0);
  EXPECT_TRUE(same_training(folder_ / "run", folder_ / "elsewhere"));
}

TEST_F(OutputFolder, ItsJobFileRunsTheSameJobFromAnywhere) {
  write_training_job(folder_);
  ASSERT_EQ(run(Words{"-c", "job.yml", "-w", "2"} + kToRun).status, 0);
  const ProcessResult again =
      run_trainrun({"-c", folder_ / "run/job.yml", "--set", "output=" + (folder_ / "again").string()});
  ASSERT_EQ(again.status, 0) << again;
  EXPECT_EQ(read_text(folder_ / "again/model.safetensors"), read_text(folder_ / "run/model.safetensors"));
}

}  // namespace
}  // namespace trainrun::testing
