#pragma once

#include <optional>

#include "cli/agent/protocol.h"
#include "cli/system/files.h"

namespace trainrun {

// A host's copies of shipped files. Each content is kept once, under objects/; the folders that a job reads
// are made from those. Several jobs may fill one cache at once. Only its owner can read what it holds, even
// in a folder that is open to others.
class FileCache {
 public:
  explicit FileCache(Prepare request);
  FileCache(const FileCache&) = delete;
  FileCache& operator=(const FileCache&) = delete;
  ~FileCache();

  // Which objects are missing, and whether there is room for them.
  Prepared survey() const;
  void receive(const FilePart& part);
  // Lays out the inputs in their folder, and the other files in the current directory. Returns warnings.
  std::vector<std::string> install() const;

 private:
  std::filesystem::path object_path(const ShippedFile& file) const { return objects_ / file.object(); }
  void install_inputs() const;
  void install_copy(const ShippedFile& file, std::vector<std::string>& warnings) const;

  Prepare request_;
  std::filesystem::path objects_;
  std::filesystem::path scratch_;
  std::optional<OutputFile> incoming_;
  ShippedFile received_;
};

}  // namespace trainrun
