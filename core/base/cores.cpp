#include "core/base/cores.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <sstream>

namespace trainrun {
namespace {

namespace fs = std::filesystem;

double quota_of_group(const fs::path& group) {
  // Version 2 keeps both numbers in one file, version 1 in two.
  std::istringstream text(read_setting(group / "cpu.max") + read_setting(group / "cpu.cfs_quota_us") +
                          read_setting(group / "cpu.cfs_period_us"));
  double quota = 0;
  double period = 0;
  return text >> quota >> period && quota > 0 && period > 0 ? quota / period : INFINITY;
}

}  // namespace

std::string read_setting(const fs::path& path) {
  std::string text;
  std::getline(std::ifstream(path), text, '\0');
  return text;
}

double cpu_quota(const fs::path& cgroup_root, const std::string& membership) {
  double quota = INFINITY;
  std::istringstream lines(membership);
  for (std::string id, controllers, path;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, path);) {
    if (!controllers.empty() && (',' + controllers + ',').find(",cpu,") == std::string::npos) continue;
    fs::path group = cgroup_root / controllers;
    quota = std::min(quota, quota_of_group(group));
    for (const fs::path& part : fs::path(path).relative_path()) {
      quota = std::min(quota, quota_of_group(group /= part));
    }
  }
  return quota;
}

UsableCores usable_cores() {
  cpu_set_t allowed[8] = {};
  ::sched_getaffinity(0, sizeof allowed, allowed);
  const int cpus = CPU_COUNT_S(sizeof allowed, allowed);
  const double quota = cpu_quota("/sys/fs/cgroup", read_setting("/proc/self/cgroup"));
  return {std::max(1, static_cast<int>(std::min<double>(cpus, quota))), quota < cpus,
          std::string(reinterpret_cast<const char*>(allowed), sizeof allowed)};
}

}  // namespace trainrun
