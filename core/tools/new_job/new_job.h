#pragma once

// This folder guesses a job from its data, for `trainrun new-job`. It finds the files (data_files.h), looks
// at them with the readers that training uses, and fills in a draft (job_draft.h). Start with guess_job().

#include <filesystem>
#include <string>
#include <vector>

namespace trainrun {

struct JobRequest {
  // A file or a folder. If this path is relative, those in the job are too.
  std::filesystem::path data;
  // Where the job will be saved.
  std::filesystem::path job_file;
  // The column or field to predict. It is guessed if this is empty.
  std::string label;
  // Columns or fields that the job is not to use.
  std::vector<std::string> ignored = {};
};

struct GuessedJob {
  std::string yaml;
  // The comments of the job, each of which says what was guessed and how to change it.
  std::vector<std::string> guesses;
  // Whether its model has yet to come from the hub.
  bool is_pretrained = false;
};

// Data for which there is no job is an InputError.
GuessedJob guess_job(const JobRequest& request);

}  // namespace trainrun
