#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

namespace trainrun::cpu {

// Memory that several processes may draw on: a machine's, or what a control group with a limit allows.
struct MemoryPool {
  // The same for all processes that draw on it, even from different containers.
  std::string id;
  // What can still be taken, in bytes, counting swap and the files that are only cached.
  std::size_t available = 0;
};

// All that this process draws on: the machine first, and then its control groups from the outermost inward.
// `root` holds proc/ and sys/.
std::vector<MemoryPool> memory_pools(const std::filesystem::path& root = "/");

// What the tightest of them has left.
std::size_t available_memory(const std::filesystem::path& root = "/");

}  // namespace trainrun::cpu
