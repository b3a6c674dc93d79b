#include "cli/launch/job_secret.h"

#include "cli/system/files.h"
#include "cli/system/machine.h"
#include "cli/system/process.h"

namespace trainrun {

namespace fs = std::filesystem;

std::string job_secret() {
  if (const std::optional<std::string> secret = environment_variable("TRAINRUN_SECRET")) return *secret;
  const std::optional<std::string> home = environment_variable("HOME");
  if (!home) throw InputError("set TRAINRUN_SECRET to the same random text for every rank.");
  const fs::path file = fs::path(*home) / ".config/trainrun/secret";
  if (!fs::exists(file)) {
    // Of the ranks that get here at once, the first to link its draft wins.
    const fs::path draft = file.string() + '.' + random_token();
    fs::create_directories(file.parent_path());
    OutputFile(draft, 0600).write(random_token());
    std::error_code already_there;
    fs::create_hard_link(draft, file, already_there);
    fs::remove(draft);
  }
  return read_file(file, 4096);
}

}  // namespace trainrun
