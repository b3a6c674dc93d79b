#include "cli/launch/time_limit.h"

#include <algorithm>
#include <sstream>

#include "cli/system/process.h"

namespace trainrun {
namespace {

// A limit may be changed while the job runs, and all of a cluster's jobs share one controller.
constexpr std::time_t kSecondsBetweenQuestions = 300;

std::time_t ask_squeue_for_end(const std::string& job_id) {
  Environment environment = current_environment();
  if (!find_program("squeue", environment) || !find_program("timeout", environment)) return 0;
  // The user's own defaults for squeue could hide the job.
  std::erase_if(environment, [](const auto& variable) { return variable.first.starts_with("SQUEUE_"); });
  environment["SLURM_TIME_FORMAT"] = "%s";
  // The launcher waits for an open question before it ends. The last task of an array has the number of the
  // whole array, so the answer may be about several jobs.
  const CapturedRun answer = run_and_capture(
      {"timeout", "10", "squeue", "--noheader", "--jobs=" + job_id, "--format=%A %e"}, {}, environment);
  std::istringstream lines(answer.output);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(job_id + ' ')) return std::atoll(line.c_str() + job_id.size());
  }
  return 0;
}

}  // namespace

// Slurm sets the variable from release 23.02 on. It serves where squeue is missing, as in a container.
TimeLimit::TimeLimit(std::chrono::milliseconds time_to_save)
    : seconds_to_save_(std::chrono::ceil<std::chrono::seconds>(time_to_save).count()),
      job_id_(environment_variable("SLURM_JOB_ID").value_or("")),
      end_(std::atoll(environment_variable("SLURM_JOB_END_TIME").value_or("0").c_str())) {}

void TimeLimit::follow_slurm(std::time_t now) {
  if (!answer_.valid()) {
    if (now < next_question_) return;
    next_question_ = now + kSecondsBetweenQuestions;
    answer_ = std::async(std::launch::async, ask_squeue_for_end, job_id_);
  } else if (answer_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    if (const std::time_t end = answer_.get(); end > 0) end_ = end;
  }
}

bool TimeLimit::calls_for_save() {
  if (job_id_.empty()) return false;
  const std::time_t now = std::time(nullptr);
  follow_slurm(now);
  // A short job trains for half of its time first, or it would have nothing to save.
  return end_ != saved_for_ && now < end_ && now >= end_ - std::min(seconds_to_save_, (end_ - started_) / 2);
}

}  // namespace trainrun
