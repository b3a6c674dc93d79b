// Runs of two steps that the first release stored, of models that are read differently today. The expected
// losses are those that it reached when it trained on.
#include <gmock/gmock.h>

#include <regex>

#include "tests/support/onnx_job.h"

namespace trainrun::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::DoubleNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

class FirstRelease : public ::testing::Test {
 protected:
  fs::path restore(const std::string& name) const {
    fs::copy(fixtures_ / name, folder_ / name, fs::copy_options::recursive);
    const std::string job = read_text(fixtures_ / name / "job.yml");
    return folder_
        .write(name + "/job.yml", std::regex_replace(job, std::regex("@FOLDER@"), folder_.path().string()))
        .parent_path();
  }

  static void expect_resumed_losses(const fs::path& run, const std::vector<double>& expected) {
    const JobResult result = read_result(run_trainrun({"--resume", run, "--set", "train.steps=5"}), run);
    EXPECT_THAT(result.losses, Pointwise(DoubleNear(2e-6), expected)) << result.process;
  }

  fs::path fixtures_ = source_dir() / "tests/e2e/models/fixtures";
  TempDir folder_;
};

// Its config.json says tied beside a head of its own, and has two rope_thetas and a pad_token_id.
TEST_F(FirstRelease, AFineTuningRunResumesWithTheSettingsThatItHad) {
  const fs::path base = source_dir() / "tests/e2e/training/fixtures";
  fs::copy(base / "llama_yarn", folder_ / "model");
  fs::copy(base / "tokens.npy", folder_.path());
  folder_.write("model/config.json", read_text(fixtures_ / "llama_config.json"));
  expect_resumed_losses(restore("llama_run"), {3.7449992, 3.7286138, 3.7200003, 3.6808777, 3.6655310});
}

// It trained a buffer and left two parameters alone, about which a new job asks.
TEST_F(FirstRelease, AnOnnxRunEvaluatesPredictsAndResumes) {
  for (const char* name : {"mixed_traced.onnx", "sentences.npy", "labels.npy"})
    fs::copy(onnx_fixtures() / name, folder_.path());
  const fs::path run = restore("onnx_run");
  EXPECT_THAT(run_trainrun({"eval", run}).out, HasSubstr("1.5978"));
  const ProcessResult predicted = run_trainrun(
      {"predict", run, "--input", folder_ / "sentences.npy", "--output", folder_ / "scores.npy"});
  EXPECT_EQ(predicted.status, 0) << predicted;
  expect_resumed_losses(run, {1.6118671, 1.8798063, 1.5974145, 1.5638241, 1.6021803});
}

}  // namespace
}  // namespace trainrun::testing
