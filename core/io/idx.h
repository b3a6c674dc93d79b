#pragma once

#include <filesystem>

#include "core/io/array_file.h"

namespace trainrun {

// An array in the format of MNIST. A gzipped file is inflated once, into the cache.
ArrayFile open_idx(const std::filesystem::path& path);

}  // namespace trainrun
