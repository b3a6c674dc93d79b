#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace trainrun {

// The shared objects, by name, in the folders that the environment variable `path_variable` lists and in
// lib/trainrun/`kind` beside the program. The first of a name wins. The current directory is never searched.
std::map<std::string, std::filesystem::path> find_modules(const std::string& kind, const char* path_variable);

// Loads a shared object for good, and returns its `symbol`. Throws an Error with the loader's reason.
void* load_symbol(const std::filesystem::path& path, const char* symbol);

}  // namespace trainrun
