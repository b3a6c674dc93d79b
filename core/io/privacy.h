#pragma once

#include <sys/types.h>

#include <filesystem>
#include <vector>

// What is derived from users' files is no more open than they are.
namespace trainrun {

// The permission bits of the group and of others that what is written to `target` must lack, because those
// users cannot read one of the `sources`. A source is a file, a folder with all that it holds, or a pattern.
// `target` need not exist yet.
mode_t privacy_mask(const std::vector<std::filesystem::path>& sources, const std::filesystem::path& target);

// Adds that mask to this process's umask, so that it holds for all that the process and its children create.
void keep_as_private_as(const std::vector<std::filesystem::path>& sources,
                        const std::filesystem::path& target);

}  // namespace trainrun
