#include "tests/e2e/faults/runs.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <sstream>

namespace trainrun::testing {
namespace {

namespace fs = std::filesystem;

// Empty if it does not exist, or no longer does.
std::string contents(const fs::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

ProcessOptions with_temporary(const fs::path& folder) {
  fs::create_directory(folder);
  ProcessOptions options = with_test_modules();
  options.environment.insert({{"TMPDIR", folder}, {"SSH_AUTH_SOCK", ""}});
  return options;
}

}  // namespace

JobResult resume(const fs::path& run, const Overrides& overrides) {
  Words arguments = job_arguments(run, overrides);
  arguments[0] = "--resume";
  return read_result(run_trainrun(arguments, with_test_modules()), run);
}

Words checkpoints_of(const fs::path& run) {
  Words names;
  std::error_code absent;
  for (const fs::path& entry : fs::directory_iterator(run / "checkpoints", absent))
    names.push_back(entry.filename());
  std::ranges::sort(names);
  return names;
}

std::string metrics_of(const fs::path& run) {
  std::istringstream lines(read_text(run / "metrics.jsonl"));
  std::string text;
  for (std::string line; std::getline(lines, line); text += line + '\n') {
    for (const char* field : {",\"step_ms\"", ",\"ps.bytes\""}) {
      if (const auto at = line.find(field); at != std::string::npos)
        line.erase(at, line.find_first_of(",}", at + 1) - at);
    }
  }
  return text;
}

std::vector<pid_t> descendants(pid_t ancestor, const std::string& word) {
  std::multimap<pid_t, pid_t> children;
  for (const fs::path& entry : fs::directory_iterator("/proc")) {
    const pid_t pid = std::atoi(entry.filename().c_str());
    const std::string stat = pid > 0 ? contents(entry / "stat") : "";
    if (!stat.empty()) children.emplace(std::stoi(stat.substr(stat.rfind(')') + 3)), pid);
  }
  std::vector<pid_t> all{ancestor};
  for (std::size_t at = 0; at < all.size(); ++at) {
    for (auto [child, end] = children.equal_range(all[at]); child != end; ++child)
      all.push_back(child->second);
  }
  std::erase_if(all, [&](pid_t pid) {
    return pid == ancestor || contents(fmt::format("/proc/{}/cmdline", pid)).find(word) == std::string::npos;
  });
  return all;
}

RunningJob::RunningJob(const TinyJob& job, Overrides overrides)
    : launcher_(trainrun_command(
                    job_arguments(job.file(), std::move(overrides) + Words{"output=" + folder().string()})),
                with_temporary(temporary())) {}

bool RunningJob::wait_for_step(std::int64_t step) const {
  const auto reached = [&] {
    return contents(folder() / "metrics.jsonl").find(fmt::format("\"step\":{},", step)) != std::string::npos;
  };
  return eventually([&] { return reached() || !is_running(launcher_.pid()); }) && reached();
}

pid_t RunningJob::pid_of(int rank) const {
  return descendants(launcher_.pid(), "--rank" + std::string(1, '\0') + std::to_string(rank) + '\0').at(0);
}

}  // namespace trainrun::testing
