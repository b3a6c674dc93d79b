#include "core/io/held_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "core/base/error.h"

namespace trainrun {

HeldFolder::HeldFolder(std::filesystem::path path)
    : first_path_(std::move(path)),
      descriptor_(::open(first_path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  if (descriptor_ < 0) throw Error("{}: cannot open it: {}.", first_path_.string(), std::strerror(errno));
}

HeldFolder::~HeldFolder() { ::close(descriptor_); }

std::filesystem::path HeldFolder::path() const {
  const auto leads_here = [this](const std::filesystem::path& path) {
    struct stat held {};
    struct stat named {};
    return ::fstat(descriptor_, &held) == 0 && ::stat(path.c_str(), &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
  };
  if (leads_here(first_path_)) return first_path_;
  std::error_code gone;
  std::filesystem::path now =
      std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", descriptor_), gone);
  if (leads_here(now)) return now;
  throw Error(
      "{} was removed, or moved to another disk, while the job ran. If it was moved, go on from there with "
      "--resume.",
      first_path_.string());
}

}  // namespace trainrun
