#include "core/io/file_pattern.h"

#include <fnmatch.h>

#include <algorithm>

#include "core/base/error.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;

void collect(const fs::path& start, fs::path::iterator part, const fs::path::iterator& end,
             std::vector<fs::path>& files) {
  std::error_code absent;
  if (part == end) return files.push_back(start);
  const auto rest = std::next(part);
  if (fs::exists(start / *part, absent)) return collect(start / *part, rest, end, files);
  if (!has_wildcard(*part) || !fs::is_directory(start, absent)) return;

  const bool any_depth = *part == "**";
  if (any_depth && rest != end) collect(start, rest, end, files);
  for (const fs::directory_entry& entry : visible_entries(start)) {
    if (any_depth && entry.is_directory(absent)) {
      if (!entry.is_symlink(absent)) collect(entry.path(), part, end, files);
    } else if (::fnmatch(part->c_str(), entry.path().filename().c_str(), 0) == 0) {
      collect(entry.path(), rest, end, files);
    }
  }
}

}  // namespace

std::vector<fs::path> matching_paths(const fs::path& pattern) {
  std::vector<fs::path> files;
  collect({}, pattern.begin(), pattern.end(), files);
  std::ranges::sort(files, {}, &fs::path::native);
  return files;
}

std::vector<fs::path> matching_files(const fs::path& pattern) {
  std::vector<fs::path> files = matching_paths(pattern);
  std::error_code absent;
  std::erase_if(files, [&](const fs::path& path) { return fs::is_directory(path, absent); });
  return files;
}

bool has_wildcard(const fs::path& path) { return path.native().find_first_of("*?[") != std::string::npos; }

std::vector<fs::directory_entry> visible_entries(const fs::path& folder) {
  std::vector<fs::directory_entry> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (!entry->path().filename().native().starts_with('.')) entries.push_back(*entry);
  }
  if (error) throw InputError("{}: cannot list this folder: {}.", folder.string(), error.message());
  std::ranges::sort(entries, {},
                    [](const auto& entry) -> const std::string& { return entry.path().native(); });
  return entries;
}

}  // namespace trainrun
