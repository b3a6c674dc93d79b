#pragma once

#include "tests/support/jobs.h"
#include "tests/support/launching.h"

namespace trainrun::testing {

// What `trainrun --resume` makes of the folder.
JobResult resume(const std::filesystem::path& run, const Overrides& overrides = {});
// The names in its checkpoints/, hidden ones too, sorted.
Words checkpoints_of(const std::filesystem::path& run);
// Its metrics.jsonl without the timings, and without the traffic, which servers count from their start.
std::string metrics_of(const std::filesystem::path& run);

// The living descendants of a process whose command line has `word`.
std::vector<pid_t> descendants(pid_t ancestor, const std::string& word);

// A job that runs while the test interferes with it.
class RunningJob {
 public:
  RunningJob(const TinyJob& job, Overrides overrides);

  Process& launcher() { return launcher_; }
  std::filesystem::path folder() const { return scratch_ / "run"; }
  // What the job has as its temporary folder.
  std::filesystem::path temporary() const { return scratch_ / "tmp"; }
  bool wait_for_step(std::int64_t step) const;
  // Of a local rank.
  pid_t pid_of(int rank) const;
  JobResult finish() { return read_result(launcher_.wait(), folder()); }

 private:
  TempDir scratch_;
  Process launcher_;
};

}  // namespace trainrun::testing
