#include "core/io/atomic_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <random>
#include <utility>

#include "core/base/activity.h"
#include "core/base/error.h"

namespace trainrun {
namespace {

constexpr std::size_t kBufferBytes = 1 << 20;

std::string temporary_prefix(const std::filesystem::path& path) {
  return fmt::format(".{}.partial-", path.filename().string().substr(0, 200));
}

std::filesystem::path folder_of(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

void flush_at(int folder, const char* path) {
  if (const int descriptor = ::openat(folder, path, O_RDONLY | O_CLOEXEC); descriptor >= 0) {
    ::fsync(descriptor);
    ::close(descriptor);
  }
}

}  // namespace

AtomicFile::AtomicFile(std::filesystem::path path) : path_(std::move(path)) {
  // Renaming over /dev/stdout or /dev/null would replace the device.
  std::error_code absent;
  const auto status = std::filesystem::status(path_, absent);
  if (std::filesystem::exists(status) && !std::filesystem::is_regular_file(status)) {
    throw InputError("{}: is not a regular file, so it cannot be replaced. Name a file.", path_.string());
  }
  if (std::filesystem::exists(status) && std::filesystem::is_symlink(path_)) {
    path_ = std::filesystem::canonical(path_);
  }
  std::random_device random;
  temporary_name_ = fmt::format("{}{:08x}{:08x}", temporary_prefix(path_), random(), random());
  folder_ = ::open(folder_of(path_).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
  if (folder_ < 0) fail();
  descriptor_ = ::openat(folder_, temporary_name_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ >= 0) return;
  ::close(folder_);
  fail();
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) {
    ::close(descriptor_);
    ::unlinkat(folder_, temporary_name_.c_str(), 0);
  }
  ::close(folder_);
}

void AtomicFile::append(std::string_view bytes) {
  if (buffer_.size() + bytes.size() <= kBufferBytes) {
    buffer_ += bytes;
  } else {
    write_at(flushed_ + buffer_.size(), bytes);
  }
}

void AtomicFile::write_at(std::size_t offset, std::string_view bytes) {
  flush();
  write_through(offset, bytes);
}

void AtomicFile::write_behind() {
  constexpr off_t kStretch = 16 << 20;
  for (; released_ + 2 * kStretch <= static_cast<off_t>(flushed_); released_ += kStretch) {
    ::sync_file_range(descriptor_, released_ + kStretch, kStretch, SYNC_FILE_RANGE_WRITE);
    // A failed write is reported once, so here and not by commit().
    if (::sync_file_range(descriptor_, released_, kStretch, SYNC_FILE_RANGE_WRITE_AND_WAIT) != 0 &&
        errno != ENOSYS)
      fail();
    ::posix_fadvise(descriptor_, released_, kStretch, POSIX_FADV_DONTNEED);
  }
}

void AtomicFile::commit() {
  flush();
  if (::fsync(descriptor_) != 0 ||
      ::renameat(folder_, temporary_name_.c_str(), folder_, path_.filename().c_str()) != 0)
    fail();
  ::close(std::exchange(descriptor_, -1));
  // The new name survives a power cut only once its folder is on disk too.
  flush_at(folder_, ".");
}

void flush_to_disk(const std::filesystem::path& path) { flush_at(AT_FDCWD, path.c_str()); }

void AtomicFile::remove_leftovers(const std::filesystem::path& path) {
  const std::string prefix = temporary_prefix(path);
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder_of(path), ignored)) {
    if (entry.path().filename().string().starts_with(prefix)) std::filesystem::remove(entry.path(), ignored);
  }
}

void AtomicFile::flush() {
  write_through(flushed_, buffer_);
  buffer_.clear();
}

void AtomicFile::write_through(std::size_t offset, std::string_view bytes) {
  // The system would kill the process for such a write, and a library may not change how signals are handled.
  if (rlimit limit{};
      !bytes.empty() && ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + bytes.size() > limit.rlim_cur) {
    throw Error("{}: cannot write it: a file may have at most {} bytes here. Raise 'ulimit -f'.",
                path_.string(), limit.rlim_cur);
  }
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail();
    activity::advance();
    bytes.remove_prefix(static_cast<std::size_t>(written));
    offset += static_cast<std::size_t>(written);
    flushed_ = std::max(flushed_, offset);
  }
}

void AtomicFile::fail() const {
  throw Error("{}: cannot write it: {}.", path_.string(), std::strerror(errno));
}

void write_file_atomically(const std::filesystem::path& path, std::string_view content) {
  AtomicFile file(path);
  file.append(content);
  file.commit();
}

}  // namespace trainrun
