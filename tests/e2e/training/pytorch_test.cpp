// Trains the jobs of tests/interop/pytorch/make_fixtures.py, and compares with what PyTorch computed for
// them.

#include <fstream>
#include <nlohmann/json.hpp>

#include "core/io/safetensors.h"
#include "tests/support/jobs.h"

namespace trainrun::testing {
namespace {

namespace fs = std::filesystem;

fs::path fixtures() { return source_dir() / "tests/e2e/training/fixtures"; }

std::vector<nlohmann::json> cases() {
  std::vector<nlohmann::json> all;
  std::ifstream file(fixtures() / "cases.jsonl");
  for (std::string line; std::getline(file, line);) all.push_back(nlohmann::json::parse(line));
  return all;
}

JobResult pytorch_result(const std::string& name, const nlohmann::json& events) {
  std::string metrics;
  for (const nlohmann::json& event : events) metrics += event.dump() + "\n";
  const TempDir folder;
  JobResult result{.folder = folder.write("metrics.jsonl", metrics).parent_path()};
  read_metrics(result);
  for (auto& [key, values] : read_tensors(fixtures() / "trained.safetensors")) {
    if (key.starts_with(name + "/")) result.weights[key.substr(name.size() + 1)] = std::move(values);
  }
  return result;
}

TEST(PyTorch, TenStepsOfEachJobMatch) {
  const TempDir folder;
  fs::create_directory_symlink(fixtures(), folder / "fixtures");
  ASSERT_FALSE(cases().empty());
  for (const nlohmann::json& each : cases()) {
    const std::string name = each.at("name");
    const JobResult result = run_job(folder.write("job.yml", each.at("job").dump()),
                                     {"device=cpu", "train.threads=1"}, folder / name);
    EXPECT_TRUE(matches(result, pytorch_result(name, each.at("events")))) << name;
  }
}

// safetensors.torch.save_model keeps only the head's name for a tensor that the embedding shares.
TEST(PyTorch, WeightsReplaceSomeOfAFoldersTensorsAndATiedHeadIsTheEmbedding) {
  const std::vector<std::array<std::string, 3>> models{
      {"gpt2", "gpt2", "transformer.wte.weight"}, {"llama", "llama_3_tied", "model.embed_tokens.weight"}};
  for (const auto& [type, name, embedding] : models) {
    const TempDir folder;
    const std::vector<float> head(23 * 8, 0.5F);
    SafetensorsWriter writer(folder / "head.safetensors", {{"lm_head.weight", {23, 8}}});
    writer.write("lm_head.weight", {0, std::ssize(head)}, head.data());
    writer.commit();
    fs::create_directory_symlink(fixtures(), folder / "fixtures");
    const fs::path job =
        folder.write("job.yml", "model: {type: " + type + ", from: fixtures/" + name + "}\n" +
                                    "data: {format: npy, train: fixtures/tokens.npy}\ntrain: {steps: 0}");
    Tensors expected = run_job(job, {}, folder / "plain").weights;
    expected.at(embedding) = head;
    const std::string weights = "model.weights=" + (folder / "head.safetensors").string();
    EXPECT_EQ(run_job(job, {weights}, folder / "replaced").weights, expected) << name;
  }
}

}  // namespace
}  // namespace trainrun::testing
