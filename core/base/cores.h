#pragma once

#include <filesystem>
#include <string>

namespace trainrun {

// The tightest CPU quota, in cores, on the control groups that `membership` (the text of /proc/self/cgroup)
// lists and on their ancestors. Infinite without one.
double cpu_quota(const std::filesystem::path& cgroup_root, const std::string& membership);

// What this process may use, going by its affinity mask and its quota.
struct UsableCores {
  int count = 1;
  bool is_quota = false;
  std::string mask;
};
UsableCores usable_cores();

// The text of a file of /proc or /sys; empty if there is none.
std::string read_setting(const std::filesystem::path& path);

}  // namespace trainrun
