#pragma once

#include <filesystem>

namespace trainrun {

// An open folder, which is found again after it, or a folder above it, has been renamed.
class HeldFolder {
 public:
  // Throws unless the folder exists.
  explicit HeldFolder(std::filesystem::path path);
  ~HeldFolder();
  HeldFolder(const HeldFolder&) = delete;
  HeldFolder& operator=(const HeldFolder&) = delete;

  // Where it is now, which is never another folder that has taken its name. Throws if it has been removed.
  std::filesystem::path path() const;
  int descriptor() const { return descriptor_; }

 private:
  std::filesystem::path first_path_;
  int descriptor_;
};

}  // namespace trainrun
