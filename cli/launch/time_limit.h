#pragma once

#include <chrono>
#include <ctime>
#include <future>
#include <string>

namespace trainrun {

// The time at which Slurm ends the job. Slurm kills soon after its signal, by default in 30 seconds, so a
// save that may take longer has to start before then.
class TimeLimit {
 public:
  explicit TimeLimit(std::chrono::milliseconds time_to_save);

  // Whether it is time for the save. Never waits, and outside Slurm is always false.
  bool calls_for_save();
  void note_save() { saved_for_ = end_; }
  std::time_t seconds_left() const { return end_ - std::time(nullptr); }

 private:
  void follow_slurm(std::time_t now);

  const std::time_t seconds_to_save_;
  const std::string job_id_;
  const std::time_t started_ = std::time(nullptr);
  // 0 if it is not known, or if there is no limit.
  std::time_t end_;
  std::time_t saved_for_ = 0;
  std::time_t next_question_ = 0;
  std::future<std::time_t> answer_;
};

}  // namespace trainrun
