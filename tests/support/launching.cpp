#include "tests/support/launching.h"

#include <algorithm>
#include <sstream>

#include "tests/support/jobs.h"

namespace trainrun::testing {
namespace {

namespace fs = std::filesystem;

JobResult result_in(const fs::path& run) {
  JobResult result{.folder = run, .weights = read_tensors(run / "model.safetensors")};
  read_metrics(result);
  return result;
}

}  // namespace

Words operator+(Words left, const Words& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

Words sorted_lines(const std::string& text) {
  Words lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  std::ranges::sort(lines);
  return lines;
}

Words rank_program(const std::string& part) {
  return {"--", fs::read_symlink("/proc/self/exe"), "--play", part};
}

Words stubborn_command() {
  return {"--", "sh", "-c", "trap '' TERM INT HUP; setsid sleep 200 & echo pids $$ $! $PPID; exec sleep 200"};
}

std::vector<RankPids> wait_for_ranks(const Process& launcher, std::size_t count) {
  std::vector<RankPids> ranks;
  eventually([&] {
    ranks.clear();
    for (const std::string& line : sorted_lines(launcher.out())) {
      RankPids pids;
      std::istringstream numbers(line.substr(line.find("pids") + 4));
      if (numbers >> pids.rank >> pids.grandchild >> pids.agent) ranks.push_back(pids);
    }
    return ranks.size() >= count || !is_running(launcher.pid());
  });
  if (ranks.size() != count) throw std::runtime_error("the ranks did not start: " + launcher.err());
  return ranks;
}

bool any_running(const std::vector<RankPids>& ranks) {
  return std::ranges::any_of(ranks, [](const RankPids& pids) {
    return is_running(pids.rank) || is_running(pids.grandchild) || is_running(pids.agent);
  });
}

void write_training_job(const TempDir& folder) {
  fs::copy(TinyJob(TinyModel::mlp).folder().path(), folder.path());
}

::testing::AssertionResult same_training(const fs::path& run, const fs::path& reference) {
  return matches(result_in(run), result_in(reference));
}

ProcessOptions LaunchTest::here(std::map<std::string, std::string> environment) const {
  // The keys of whoever runs the tests stay out of them.
  environment.emplace("SSH_AUTH_SOCK", "");
  return {folder_.path(), std::move(environment)};
}

ProcessResult LaunchTest::run(const Words& arguments, std::map<std::string, std::string> environment) const {
  return run_trainrun(arguments, here(std::move(environment)));
}

}  // namespace trainrun::testing
