#include "kernels/cpu/host_memory.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <optional>
#include <sstream>

namespace trainrun::cpu {
namespace {

namespace fs = std::filesystem;

// The number that follows `key` at the start of a line, or 0.
std::size_t listed_number(const fs::path& file, std::string_view key) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string name;
    std::size_t number = 0;
    if (words >> name >> number && name == key) return number;
  }
  return 0;
}

// Empty without a limit, which version 2 writes as "max" and version 1 as a number near 2^63.
std::optional<std::size_t> room_below(const fs::path& limit_file, const fs::path& usage_file,
                                      std::size_t reclaimable) {
  constexpr std::uint64_t kNoLimit = std::uint64_t{1} << 62;
  std::size_t limit = 0;
  std::size_t usage = 0;
  if (!(std::ifstream(limit_file) >> limit) || limit >= kNoLimit) return std::nullopt;
  std::ifstream(usage_file) >> usage;
  return limit - std::min(limit, usage - std::min(usage, reclaimable));
}

std::optional<std::size_t> room_in_group(const fs::path& group, bool is_version_1, std::size_t free_swap) {
  const std::string prefix = is_version_1 ? "total_" : "";
  const std::size_t cached = listed_number(group / "memory.stat", prefix + "active_file") +
                             listed_number(group / "memory.stat", prefix + "inactive_file");
  if (is_version_1) {
    const auto room = room_below(group / "memory.limit_in_bytes", group / "memory.usage_in_bytes", cached);
    if (!room) return std::nullopt;
    const auto with_swap =
        room_below(group / "memory.memsw.limit_in_bytes", group / "memory.memsw.usage_in_bytes", cached);
    return std::min(*room + free_swap, with_swap.value_or(SIZE_MAX));
  }
  const auto room = room_below(group / "memory.max", group / "memory.current", cached);
  if (!room) return std::nullopt;
  const auto swap = room_below(group / "memory.swap.max", group / "memory.swap.current", 0);
  return *room + std::min(free_swap, swap.value_or(SIZE_MAX));
}

}  // namespace

std::vector<MemoryPool> memory_pools(const fs::path& root) {
  std::string boot;
  std::ifstream(root / "proc/sys/kernel/random/boot_id") >> boot;
  const std::size_t free_swap = listed_number(root / "proc/meminfo", "SwapFree:") * 1024;
  std::vector<MemoryPool> pools{
      {boot, listed_number(root / "proc/meminfo", "MemAvailable:") * 1024 + free_swap}};

  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, path);) {
    const bool is_version_1 = !controllers.empty();
    if (is_version_1 && (',' + controllers + ',').find(",memory,") == std::string::npos) continue;
    const auto add = [&](const fs::path& group) {
      const std::optional<std::size_t> room = room_in_group(group, is_version_1, free_swap);
      // A group's path differs from one container to the next, but its inode does not.
      struct stat status {};
      if (room && ::stat(group.c_str(), &status) == 0)
        pools.push_back({fmt::format("{} {}", boot, status.st_ino), *room});
    };
    fs::path group = root / "sys/fs/cgroup" / controllers;
    add(group);
    for (const fs::path& part : fs::path(path).relative_path()) add(group /= part);
  }
  return pools;
}

std::size_t available_memory(const fs::path& root) {
  return std::ranges::min(memory_pools(root), {}, &MemoryPool::available).available;
}

}  // namespace trainrun::cpu
