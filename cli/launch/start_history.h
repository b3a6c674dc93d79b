#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace trainrun {

// One start of trainrun that has written to an output folder.
struct RunStart {
  // A checksum of the job and the command, as they were given.
  std::string request;
  // The cluster and number of the Slurm job; empty outside Slurm.
  std::string slurm_job;
  // How often Slurm had requeued that job.
  int requeues = 0;
  bool has_finished = false;
};

// The starts that have made the run in this folder, oldest first. The first release recorded none.
std::vector<RunStart> read_start_history(const std::filesystem::path& run);
void write_start_history(const std::filesystem::path& run, const std::vector<RunStart>& starts);

}  // namespace trainrun
