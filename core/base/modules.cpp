#include "core/base/modules.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <sstream>
#include <vector>

#include "core/base/error.h"

namespace trainrun {

namespace fs = std::filesystem;

namespace {

// lib/ holds libtrainrun, and lies beside the bin/ of a program that has the core built in.
fs::path library_folder() {
  Dl_info symbol{};
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&library_folder), &symbol, reinterpret_cast<void**>(&object),
          RTLD_DL_LINKMAP);
  if (*object->l_name != 0) return fs::canonical(object->l_name).parent_path();
  return fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib";
}

}  // namespace

std::map<std::string, fs::path> find_modules(const std::string& kind, const char* path_variable) {
  std::vector<fs::path> folders;
  const char* listed = std::getenv(path_variable);
  std::istringstream list(listed != nullptr ? listed : "");
  for (std::string folder; std::getline(list, folder, ':');) {
    if (!folder.empty()) folders.push_back(fs::absolute(folder));
  }
  folders.push_back(library_folder() / "trainrun" / kind);

  std::map<std::string, fs::path> modules;
  for (const fs::path& folder : folders) {
    std::error_code absent;
    for (const fs::path& file : fs::directory_iterator(folder, absent)) {
      if (file.extension() == ".so") modules.emplace(file.stem(), file);
    }
  }
  return modules;
}

void* load_symbol(const fs::path& path, const char* symbol) {
  void* library = dlopen(fs::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw Error("{}", dlerror());
  void* address = dlsym(library, symbol);
  if (address == nullptr) throw Error("{} does not export {}", path.string(), symbol);
  return address;
}

}  // namespace trainrun
