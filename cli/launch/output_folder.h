#pragma once

#include <filesystem>

#include "cli/job.h"
#include "core/control/file_descriptor.h"

namespace trainrun {

// The folder of a run, which no other job can use while this object lives.
class OutputFolder {
 public:
  // What becomes of a run that the folder holds.
  enum class Earlier : std::uint8_t { kRefuse, kOverwrite, kResume };

  // These throw if the job could not use the folder that it names, and change nothing.
  static void check(const Job& job, Earlier earlier);
  static void check_space(const Job& job, std::uint64_t checkpoint_bytes);

  // Takes that folder, or a new one under runs/ that starts with `label`. Removes the files of a run that it
  // overwrites, but for those that the job reads, and writes job.yml.
  OutputFolder(const Job& job, Earlier earlier, const std::string& label);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  const std::filesystem::path& path() const { return path_; }
  // Where the job's results gather until it has succeeded.
  std::filesystem::path staging() const;
  void clear_staging() const;
  // Moves them into the folder.
  void publish() const;

 private:
  std::filesystem::path path_;
  FileDescriptor lock_;
  bool replaces_run_ = false;
};

}  // namespace trainrun
