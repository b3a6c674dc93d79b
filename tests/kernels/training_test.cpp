#include <fmt/core.h>
#include <gmock/gmock.h>

#include "core/plugin/library.h"
#include "core/runtime/backends.h"
#include "tests/kernels/harness.h"
#include "tests/support/onnx_job.h"
#include "tests/support/table_job.h"

namespace trainrun::testing {
namespace {

using ::testing::HasSubstr;

Overrides on_device(Overrides overrides = {}) {
  overrides.push_back("device=" + tested_backend());
  return overrides;
}

bool has_bf16() { return load_backend(tested_backend()).open({})->supports(DType::bf16); }

// The emulation is slow, above all in attention. Five steps reach the short batch and an evaluation.
Overrides shortened(TinyModel model, Overrides overrides = {}) {
  if (tested_backend() != "emulated") return overrides;
  overrides.emplace_back("train.steps=5");
  if (model == TinyModel::gpt2) overrides.insert(overrides.end(), {"model.n_layer=1", "model.n_head=2"});
  if (model == TinyModel::llama) {
    overrides.insert(overrides.end(), {"model.num_hidden_layers=1", "model.num_attention_heads=2",
                                       "model.num_key_value_heads=1"});
  }
  return overrides;
}

// NCCL refuses two ranks on one GPU, unless each claims a host of its own.
std::string two_workers(int servers) {
  if (tested_backend() != "cuda" || load_backend("cuda").devices().size() > 1)
    return fmt::format("nodes=[{{host: localhost, workers: 2, servers: {}}}]", servers);
  const auto node = [](int id, int own_servers) {
    return fmt::format(
        "{{host: localhost, workers: 1, servers: {}, devices: [0], env: {{NCCL_HOSTID: host{}, "
        "NCCL_SOCKET_IFNAME: lo}}}}",
        own_servers, id);
  };
  return fmt::format("nodes=[{}, {}]", node(0, servers), node(1, 0));
}

// Eight bits of mantissa are good for a few parts in a thousand, and ten steps add to that.
::testing::AssertionResult tracks(const JobResult& rounded, const JobResult& exact) {
  if (rounded.process.status != 0) return ::testing::AssertionFailure() << rounded.process;
  const double losses = relative_error(rounded.losses, exact.losses);
  const double norms = relative_error(rounded.grad_norms, exact.grad_norms);
  if (losses < 0.01 && norms < 0.05) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << "losses are off by " << losses << ", and gradient norms by " << norms;
}

template <typename Job>
void expect_the_cpus_results(Job& job, Overrides overrides) {
  const JobResult expected = job.run(overrides);
  EXPECT_TRUE(matches(job.run(on_device(overrides)), expected));
  if (!has_bf16()) return;
  overrides.emplace_back("train.precision=bf16");
  EXPECT_TRUE(tracks(job.run(on_device(overrides)), expected));
}

class OnDevice : public ::testing::TestWithParam<TinyModel> {};

INSTANTIATE_TEST_SUITE_P(Training, OnDevice, ::testing::ValuesIn(kTinyModels),
                         [](const auto& each) { return name_of(each.param); });

TEST_P(OnDevice, MatchesTheCpuAndTracksItInBf16) {
  TinyJob job(GetParam());
  expect_the_cpus_results(job, shortened(GetParam()));
}

TEST(Training, ImportedModelsMatchTheCpu) {
  if (!std::filesystem::exists(onnx_fixtures())) GTEST_SKIP() << "the checkout is not here";
  for (const char* model : {"cnn", "attender"}) {
    OnnxJob job(model);
    expect_the_cpus_results(job, {"train.steps=3", "data.eval=null"});
  }
}

TEST(Training, ReplayChangesNoBitAndTf32Little) {
  if (tested_backend() == "emulated") GTEST_SKIP() << "it has neither";
  TinyJob job(TinyModel::cnn);
  const JobResult replayed = job.run(on_device());
  EXPECT_TRUE(identical(job.run(on_device({"train.replay=false"})), replayed));
  EXPECT_TRUE(tracks(job.run(on_device({"train.tf32=true"})), replayed));
}

TEST(Training, GeneratesTheCpusText) {
  const TempDir folder;
  setenv("XDG_CACHE_HOME", folder.path().c_str(), 1);
  std::string text;
  while (text.size() < 2000) text += "the quick brown fox jumps. ";
  folder.write("text.txt", text);
  const auto file = folder.write("job.yml", R"(
device: cpu
model: {type: llama, num_hidden_layers: 1, hidden_size: 32, intermediate_size: 32, num_attention_heads: 2,
        num_key_value_heads: 1, max_position_embeddings: 32, vocab_size: 256}
data: {format: text, train: text.txt, tokenizer: bytes, sequence_length: 32}
optimizer: {type: adamw, lr: 0.01}
train: {batch_size: 8, steps: 100, threads: 1})");
  const JobResult trained = run_job(file, {}, folder / "run");
  for (const std::string precision : {"fp32", "bf16"}) {
    if (precision == "bf16" && !has_bf16()) continue;
    const ProcessResult result =
        run_trainrun({"generate", trained.folder, "--prompt", "the quick", "--max-tokens", "16", "--set",
                      on_device()[0], "--set", "train.precision=" + precision});
    EXPECT_THAT(result.out, HasSubstr(" brown fox jumps")) << result;
  }
}

// The tiny GPT-2 has dropout and odd heads, and so never reaches cuDNN's attention.
TEST(Training, FusedAttentionTracksTheCpu) {
  if (!has_bf16()) GTEST_SKIP();
  TinyJob job(TinyModel::gpt2);
  Overrides shape{"model.n_embd=32", "model.n_head=2", "model.n_layer=1", "model.attn_pdrop=0"};
  const JobResult expected = job.run(shape);
  shape.emplace_back("train.precision=bf16");
  const JobResult actual = job.run(on_device(shape));
  EXPECT_TRUE(tracks(actual, expected));
  EXPECT_THAT(read_text(actual.folder / "logs/rank0.log"), ::testing::Not(HasSubstr("declined")));
}

TEST(Training, TooLittleMemoryIsReportedBeforeTheFirstStep) {
  const JobResult result =
      TinyJob(TinyModel::mlp)
          .run(on_device(
              {"model.layers=[{linear: 1000000}, {linear: 1000000}, {linear: 5}]", "checkpoint=false"}));
  EXPECT_EQ(result.process.status, 2);
  EXPECT_THAT(result.process.err,
              ::testing::ContainsRegex("needs [0-9]+ MiB on its device and [0-9]+ MiB are free"));
  EXPECT_THAT(result.process.err, HasSubstr("splits the model"));
  EXPECT_TRUE(result.losses.empty());
}

// Every plugin that is built in, so one that is added is covered.
std::vector<std::string> strategies() {
  std::vector<std::string> names{"{name: zero, stage: 3}"};
  for (const auto& [name, path] : installed_plugins()) {
    if (path.parent_path() == build_dir() / "lib/trainrun/plugins") names.push_back(name);
  }
  return names;
}

class EachStrategy : public ::testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(TwoRanks, EachStrategy, ::testing::ValuesIn(strategies()), [](const auto& each) {
  std::string name = each.param;
  std::erase_if(name, [](char letter) { return std::isalnum(letter) == 0 && letter != '_'; });
  return name;
});

TEST_P(EachStrategy, MatchesTheSameLayoutOnTheCpu) {
  TinyJob job(TinyModel::gpt2);
  const auto layout = [&](int servers) {
    return shortened(TinyModel::gpt2, {"strategy=" + GetParam(), two_workers(servers)});
  };
  // A strategy that needs a server refuses the job without one.
  expect_the_cpus_results(job, layout(job.run(layout(0)).process.status == 2 ? 1 : 0));
}

TEST(TwoRanks, MatchTheCpuUnderTheExampleStrategies) {
  TinyJob job(TinyModel::mlp);
  for (const char* name : {"top_k", "power_sgd", "gossip"}) {
    const std::string file = build_dir() / "examples" / (std::string(name) + ".so");
    expect_the_cpus_results(job, shortened(TinyModel::mlp, {"strategy=" + file, two_workers(0)}));
  }
}

TEST(TwoRanks, MatchTheCpuOnASparseTable) {
  TableJob job;
  expect_the_cpus_results(job, {two_workers(0)});
}

}  // namespace
}  // namespace trainrun::testing
