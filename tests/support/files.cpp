#include "tests/support/files.h"

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "core/base/error.h"

namespace trainrun::testing {

// The GPU archive has its own copy of the fixtures.
std::filesystem::path source_dir() {
  const char* moved = std::getenv("TRAINRUN_TEST_SOURCES");
  return moved != nullptr ? moved : TRAINRUN_SOURCE_DIR;
}

// Test programs are in its tests/, wherever it has been moved.
std::filesystem::path build_dir() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

std::string read_text(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw Error("cannot read {}", path.string());
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

TempDir::TempDir() {
  std::string pattern = std::filesystem::temp_directory_path() / "trainrun-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw Error("cannot make {}", pattern);
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TempDir::write(const std::filesystem::path& name, std::string_view content) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

}  // namespace trainrun::testing
