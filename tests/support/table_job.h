#pragma once

#include "tests/support/jobs.h"

namespace trainrun::testing {

// As TinyJob, for a model that starts with a sparse table, "0.weight". Its ids are skewed, so batches repeat
// rows, and they include neither row 0, which padding would look up, nor the last row.
class TableJob {
 public:
  static constexpr int kRows = 3001;
  static constexpr int kWidth = 5;
  static constexpr int kSamples = 47;

  TableJob();

  const TempDir& folder() const { return folder_; }
  std::filesystem::path file() const { return folder_ / "job.yml"; }
  // Of the training data, sample after sample.
  const std::vector<std::int32_t>& ids() const { return ids_; }
  JobResult run(const Overrides& overrides = {});

 private:
  TempDir folder_;
  std::vector<std::int32_t> ids_;
  int runs_ = 0;
};

// A field of each step's line in metrics.jsonl that has it.
std::vector<double> step_metric(const std::filesystem::path& run, const std::string& field);

}  // namespace trainrun::testing
