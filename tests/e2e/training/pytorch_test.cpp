// Trains the jobs of tests/interop/pytorch/make_fixtures.py, and compares with what PyTorch computed for
// them.

#include <fstream>
#include <nlohmann/json.hpp>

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

}  // namespace
}  // namespace trainrun::testing
