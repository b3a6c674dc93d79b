#include "tests/support/table_job.h"

#include <fmt/core.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <random>

#include "core/io/npy.h"

namespace trainrun::testing {
namespace {

std::vector<std::int32_t> write_samples(const TempDir& folder, const std::string& name, int count) {
  constexpr int kFields = 3;
  std::mt19937 random(count);
  std::vector<std::int32_t> ids(count * kFields);
  std::vector<std::int32_t> labels(count);
  for (std::int32_t& id : ids)
    id = 1 + static_cast<int>(random() % 2 == 0 ? random() % 6 : random() % (TableJob::kRows - 2));
  for (int sample = 0; sample < count; ++sample) labels[sample] = ids[sample * kFields] % 3;
  write_npy(folder / (name + "_x.npy"), {count, kFields}, ids);
  write_npy(folder / (name + "_y.npy"), {count}, labels);
  return ids;
}

}  // namespace

TableJob::TableJob() : ids_(write_samples(folder_, "train", kSamples)) {
  write_samples(folder_, "eval", 13);
  folder_.write("job.yml", fmt::format(R"(device: cpu
data:
  format: npy
  train: {{inputs: train_x.npy, labels: train_y.npy}}
  eval: {{inputs: eval_x.npy, labels: eval_y.npy}}
optimizer: {{type: sgd, lr: 0.2, momentum: 0.5, weight_decay: 0.01}}
train: {{batch_size: 11, steps: 10, seed: 7, clip_grad_norm: {}, threads: 1}}
model:
  type: sequential
  layers: [{{embedding: {{vocabulary: {}, features: {}, sparse: true}}}}, flatten, {{linear: 14}}, gelu,
           {{dropout: 0.1}}, {{linear: 9}}, gelu, {{linear: 3}}]
)",
                                       TinyJob::kClipNorm, kRows, kWidth));
}

JobResult TableJob::run(const Overrides& overrides) {
  return run_job(file(), overrides, folder_ / fmt::format("run{}", ++runs_));
}

std::vector<double> step_metric(const std::filesystem::path& run, const std::string& field) {
  std::vector<double> values;
  std::ifstream lines(run / "metrics.jsonl");
  // A job that still runs may be in the middle of a line.
  for (std::string line; std::getline(lines, line) && !lines.eof();) {
    const auto json = nlohmann::json::parse(line);
    if (json.at("event") == "step" && json.contains(field)) values.push_back(json[field]);
  }
  return values;
}

}  // namespace trainrun::testing
