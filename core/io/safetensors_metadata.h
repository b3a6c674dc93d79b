#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace trainrun {

// The text under `key` in the `__metadata__` of a safetensors file.
std::optional<std::string> safetensors_metadata(const std::filesystem::path& path, const std::string& key);

}  // namespace trainrun
