#pragma once

#include <fmt/core.h>

#include "tests/support/jobs.h"

namespace trainrun::testing {

inline std::filesystem::path onnx_fixtures() { return source_dir() / "tests/core/onnx/fixtures"; }

// Trains an exported model on batches of 11, 11 and 3, as tests/interop/onnx/models.py has them.
class OnnxJob {
 public:
  explicit OnnxJob(const std::string& model) {
    const std::string files = fmt::format(
        "{{inputs: '{0}/{1}.npy', labels: '{0}/labels.npy'}}", onnx_fixtures().string(),
        model == "encoder" || model == "attender" || model.starts_with("mixed") ? "sentences" : "images");
    file_ =
        folder_.write("job.yml", fmt::format("device: cpu\n"
                                             "model: {{type: onnx, from: '{0}/{1}.onnx'{3}}}\n"
                                             "data: {{format: npy, train: {2}, eval: {2}, shuffle: false}}\n"
                                             "optimizer: {{type: sgd, lr: 0.05}}\n"
                                             "train: {{batch_size: 11, steps: 10, threads: 1}}\n",
                                             onnx_fixtures().string(), model, files,
                                             model == "attender" ? ", train: [summary]" : ""));
  }

  const std::filesystem::path& file() const { return file_; }
  JobResult run(const Overrides& overrides = {}) {
    return run_job(file_, overrides, folder_ / std::to_string(++runs_));
  }

 private:
  TempDir folder_;
  std::filesystem::path file_;
  int runs_ = 0;
};

}  // namespace trainrun::testing
