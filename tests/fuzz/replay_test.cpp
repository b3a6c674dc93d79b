#include <gtest/gtest.h>

#include "tests/fuzz/targets.h"
#include "tests/support/files.h"

namespace trainrun::testing {
namespace {

// The fuzzer starts from the files named valid*, and the others are its findings.
TEST(Fuzzing, SeedsAreTakenAndFindingsRefused) {
  const TempDir cache;
  ::setenv("XDG_CACHE_HOME", cache.path().c_str(), 1);
  int inputs = 0;
  for (const std::filesystem::path& file :
       std::filesystem::recursive_directory_iterator(source_dir() / "tests/fuzz/inputs")) {
    if (!is_regular_file(file)) continue;
    ++inputs;
    EXPECT_EQ(try_parser(file.parent_path().filename(), read_text(file)),
              file.filename().string().starts_with("valid"))
        << file;
  }
  EXPECT_GE(inputs, 5);
}

}  // namespace
}  // namespace trainrun::testing
