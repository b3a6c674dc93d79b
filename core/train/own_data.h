#pragma once

#include "core/train/training_job.h"

namespace trainrun {

// Throws if a node has `data` of its own and the strategy does not allow that. Reads none of those files.
void check_own_data(const JobSpec& job);

// What worker `rank` trains on: the job's data, or its node's own, encoded as the job's is.
class TrainingSamples {
 public:
  // The sequence starts after `steps_taken`, unless the job is asynchronous.
  TrainingSamples(const TrainingJob& setup, int rank, std::int64_t steps_taken);

  const BatchSequence& sequence() const { return sequence_; }

 private:
  std::unique_ptr<Dataset> own_;
  BatchSequence sequence_;
};

}  // namespace trainrun
