#include "core/io/privacy.h"

#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <optional>
#include <set>
#include <utility>

#include "core/io/file_pattern.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;

// Gathers who is shut out of some files.
class ShutOutUsers {
 public:
  explicit ShutOutUsers(const fs::path& target) {
    std::error_code absent;
    std::optional<struct stat> nearest;
    for (fs::path folder = fs::weakly_canonical(fs::absolute(target), absent); folder.has_relative_path();
         folder = folder.parent_path()) {
      // A folder above the target guards the target as well as it guards a source.
      folders_passed_.insert(folder);
      if (struct stat status{}; !nearest && ::stat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode))
        nearest = status;
    }
    if (nearest && (nearest->st_mode & S_ISGID) != 0) group_ = nearest->st_gid;
  }

  mode_t mask() const { return mask_; }

  void add(const fs::path& source) {
    struct stat status {};
    if (mask_ == (S_IRWXG | S_IRWXO) || ::stat(source.c_str(), &status) != 0) return;
    add_folders_above(source);
    if (!S_ISDIR(status.st_mode)) return require(source, status, S_IROTH);
    require(source, status, S_IXOTH);
    // A link may lead back to a folder above it.
    if (!folders_listed_.emplace(status.st_dev, status.st_ino).second) return;
    std::error_code unreadable;
    for (const fs::directory_entry& entry : fs::directory_iterator(source, unreadable)) {
      if (!entry.path().filename().string().starts_with('.')) add(entry.path());
    }
  }

 private:
  void add_folders_above(const fs::path& source) {
    std::error_code absent;
    if (!parents_resolved_.insert(source.parent_path()).second && !fs::is_symlink(source, absent)) return;
    const fs::path parent = fs::is_symlink(source, absent) ? fs::canonical(source, absent).parent_path()
                                                           : fs::canonical(source.parent_path(), absent);
    for (fs::path folder = parent; folder.has_relative_path() && folders_passed_.insert(folder).second;
         folder = folder.parent_path()) {
      if (struct stat status{}; ::stat(folder.c_str(), &status) == 0) require(folder, status, S_IXOTH);
    }
  }

  // `right` is the bit that grants it to others.
  void require(const fs::path& path, const struct stat& status, mode_t right) {
    const bool group_has_it = (status.st_mode & right << 3) != 0;
    const bool others_have_it = (status.st_mode & right) != 0;
    if (group_has_it && others_have_it) return;
    mask_ |= S_IRWXO;
    // Under an access control list, the group's bits are those of the users that the list names.
    const bool has_list = ::getxattr(path.c_str(), "system.posix_acl_access", nullptr, 0) > 0;
    if (!group_has_it || status.st_gid != group_ || has_list) mask_ |= S_IRWXG;
  }

  // The group that new files get.
  gid_t group_ = ::getegid();
  mode_t mask_ = 0;
  std::set<fs::path> folders_passed_;
  std::set<fs::path> parents_resolved_;
  std::set<std::pair<dev_t, ino_t>> folders_listed_;
};

}  // namespace

mode_t privacy_mask(const std::vector<fs::path>& sources, const fs::path& target) {
  ShutOutUsers shut_out(target);
  for (const fs::path& source : sources) {
    const fs::path path = fs::absolute(source);
    for (const fs::path& file : has_wildcard(path) ? matching_files(path) : std::vector{path})
      shut_out.add(file);
  }
  return shut_out.mask();
}

void keep_as_private_as(const std::vector<fs::path>& sources, const fs::path& target) {
  const mode_t mask = privacy_mask(sources, target);
  // The umask can only be read by setting it, so it is at its strictest in between.
  ::umask(::umask(S_IRWXG | S_IRWXO) | mask);
}

}  // namespace trainrun
