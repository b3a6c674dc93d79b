#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace trainrun::testing {

std::filesystem::path source_dir();
std::filesystem::path build_dir();

std::string read_text(const std::filesystem::path& path);

// A fresh folder, removed with all that it holds.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }
  // Makes the folders on the way, and returns the file's path.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

}  // namespace trainrun::testing
