#include "cli/agent/input_checksum.h"

#include <sys/stat.h>

#include "cli/agent/preflight.h"
#include "cli/system/files.h"
#include "core/base/hash.h"
#include "core/io/cache.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;

std::string remembered_hash(const fs::path& file) {
  // A copy can keep a file's time of modification, but not this one.
  struct stat status {};
  ::stat(file.c_str(), &status);
  const std::string recipe = fmt::format("checksum {}.{}", status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  const auto build = [&](AtomicFile& entry) { entry.append(std::to_string(hash_file(file))); };
  return std::string(map_cached({file}, recipe, build).bytes);
}

}  // namespace

std::uint64_t input_checksum(const fs::path& input) {
  // fingerprint() reads all of an input of the first size, and of any file of the second.
  constexpr std::uint64_t kSmallInput = 1 << 30;
  constexpr std::uint64_t kSmallFile = 4 << 20;
  std::uint64_t hash = fingerprint(input);
  if (input_bytes(input) <= kSmallInput) return hash;
  for (const fs::path& file : files_named_by(input)) {
    if (fs::file_size(file) > kSmallFile) hash = hash_bytes(remembered_hash(file), hash);
  }
  return hash;
}

std::uint64_t input_bytes(const fs::path& input) {
  std::uint64_t bytes = 0;
  for (const fs::path& file : files_named_by(input)) bytes += fs::file_size(file);
  return bytes;
}

}  // namespace trainrun
