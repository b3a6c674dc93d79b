#include <cstdlib>

#include "cli/commands/commands.h"
#include "cli/console.h"
#include "cli/launch/launch.h"
#include "cli/system/files.h"
#include "core/base/error.h"
#include "core/verify/verification.h"

namespace trainrun {

int verify_command(const Arguments& arguments) {
  namespace fs = std::filesystem;
  constexpr std::int64_t kDefaultSteps = 3;
  constexpr std::int64_t kMaxSteps = 1000;
  JobOptions job_options;
  std::optional<std::int64_t> steps;
  Options options("trainrun verify",
                  "Runs a job's first steps in its layout and in one process, and compares them.");
  job_options.add_to(options);
  options.add("--steps", "N", steps, fmt::format("How many steps to compare; {} by default", kDefaultSteps));
  if (!options.parse(arguments)) return 0;
  if (steps && (*steps < 1 || *steps > kMaxSteps))
    throw InputError("--steps must be from 1 to {}, not {}.", kMaxSteps, *steps);

  Job job = load_job(job_options);
  job.checkpoint.enabled = false;
  job.faults.max_restarts = 0;
  request_verification(job.config, steps.value_or(kDefaultSteps));
  // The job's own output folder is left alone.
  std::string folder = fs::temp_directory_path() / "trainrun-verify-XXXXXX";
  if (::mkdtemp(folder.data()) == nullptr)
    throw Error("cannot make {}. Set TMPDIR to a folder that you can write.", folder);
  job.config["output"].set_text(folder);
  try {
    if (const int status = launch(job, {.quiet = true})) {
      // It stays if it holds the logs that the error names.
      if (fs::is_empty(folder)) fs::remove(folder);
      return status;
    }
  } catch (const std::exception&) {
    fs::remove_all(folder);
    throw;
  }
  const bool passed = fs::exists(fs::path(folder) / kPassedReport);
  console::write_lines(console::Stream::kOutput,
                       read_block(InputFile(fs::path(folder) / (passed ? kPassedReport : kFailedReport)), 0));
  fs::remove_all(folder);
  return passed ? 0 : 1;
}

}  // namespace trainrun
