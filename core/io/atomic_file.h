#pragma once

#include <sys/types.h>
#include <cstddef>

#include <filesystem>
#include <string>
#include <string_view>

namespace trainrun {

// A file that appears under its name, whole and on disk, only at commit(). Until then it is a hidden file in
// the same folder, which the destructor removes. That folder may be renamed meanwhile.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  // Buffered, so small pieces are cheap.
  void append(std::string_view bytes);
  void write_at(std::size_t offset, std::string_view bytes);
  // Sends all but the newest of what was appended to the disk, and takes it out of the system's cache.
  void write_behind();
  void commit();

  // Removes what killed writers of `path` left behind. No other writer may be at work.
  static void remove_leftovers(const std::filesystem::path& path);

 private:
  void flush();
  void write_through(std::size_t offset, std::string_view bytes);
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::string temporary_name_;
  int folder_ = -1;
  int descriptor_ = -1;
  std::size_t flushed_ = 0;
  off_t released_ = 0;
  std::string buffer_;
};

void write_file_atomically(const std::filesystem::path& path, std::string_view content);

// For a file or a folder, as far as its file system allows.
void flush_to_disk(const std::filesystem::path& path);

// The memory of `count` values, to write or to hash.
template <typename T>
std::string_view bytes_of(const T* values, std::size_t count) {
  return {reinterpret_cast<const char*>(values), count * sizeof(T)};
}

}  // namespace trainrun
