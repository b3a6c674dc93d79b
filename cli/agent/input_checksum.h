#pragma once

#include <cstdint>
#include <filesystem>

namespace trainrun {

// Covers every byte of a file, a folder or a pattern, so that hosts can compare their copies of it. A large
// file is read again only when it has changed.
std::uint64_t input_checksum(const std::filesystem::path& input);

std::uint64_t input_bytes(const std::filesystem::path& input);

}  // namespace trainrun
