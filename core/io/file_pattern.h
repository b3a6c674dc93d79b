#pragma once

#include <filesystem>
#include <vector>

namespace trainrun {

// The files that match an absolute path with *, ? and [...] in its names, and ** for any depth of folders,
// in the byte order of their paths. A name that exists as written is no pattern, and wildcards skip hidden
// names.
std::vector<std::filesystem::path> matching_files(const std::filesystem::path& pattern);

// The same, with the folders that match.
std::vector<std::filesystem::path> matching_paths(const std::filesystem::path& pattern);

bool has_wildcard(const std::filesystem::path& path);

// What a folder holds, in the byte order of the names and without hidden ones.
std::vector<std::filesystem::directory_entry> visible_entries(const std::filesystem::path& folder);

}  // namespace trainrun
