#include "cli/launch/start_history.h"

#include <fstream>
#include <iomanip>
#include <sstream>

#include "cli/launch/own_files.h"
#include "core/io/atomic_file.h"

namespace trainrun {
namespace {

constexpr const char* kStartsFile = "starts";

}  // namespace

std::vector<RunStart> read_start_history(const std::filesystem::path& run) {
  std::vector<RunStart> starts;
  std::ifstream lines(run / kPrivateFolder / kStartsFile);
  for (RunStart start; lines >> std::quoted(start.request) >> std::quoted(start.slurm_job) >>
                       start.requeues >> start.has_finished;)
    starts.push_back(start);
  return starts;
}

void write_start_history(const std::filesystem::path& run, const std::vector<RunStart>& starts) {
  std::ostringstream lines;
  for (const RunStart& start : starts) {
    lines << std::quoted(start.request) << ' ' << std::quoted(start.slurm_job) << ' ' << start.requeues << ' '
          << start.has_finished << '\n';
  }
  write_file_atomically(run / kPrivateFolder / kStartsFile, lines.str());
}

}  // namespace trainrun
