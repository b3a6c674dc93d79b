#include "core/io/privacy.h"

#include <sys/stat.h>

#include <fstream>

#include "core/io/cache.h"
#include "tests/core/io/file_fixture.h"

namespace trainrun::testing {
namespace {

namespace fs = std::filesystem;

class Privacy : public FileTest {
 protected:
  fs::path write(const std::string& name, mode_t mode) const {
    fs::path file = dir_.write(name, "secret");
    ::chmod(file.c_str(), mode);
    if (file.parent_path() != dir_.path()) ::chmod(file.parent_path().c_str(), 0755);
    return file;
  }
  mode_t mask_of(const std::string& source) const { return privacy_mask({dir_ / source}, dir_ / "runs/new"); }
  static mode_t mode_of(const fs::path& path) { return static_cast<mode_t>(fs::status(path).permissions()); }
};

TEST_F(Privacy, WhoeverCannotReadASourceIsShutOut) {
  write("data/open.txt", 0644);
  write("data/team.csv", 0640);
  write("data/own.png", 0600);
  EXPECT_EQ(mask_of("data/open.txt"), 0);
  EXPECT_EQ(mask_of("data/team.csv"), 0007);
  EXPECT_EQ(mask_of("data/own.png"), 0077);
  EXPECT_EQ(mask_of("data/*.txt"), 0);
  EXPECT_EQ(mask_of("data/*.*"), 0077);
  EXPECT_EQ(mask_of("data"), 0077);
}

TEST_F(Privacy, AClosedFolderCountsUnlessItHoldsTheTargetToo) {
  const fs::path file = write("home/open.txt", 0644);
  fs::create_symlink(file, dir_ / "link");
  ::chmod((dir_ / "home").c_str(), 0700);
  EXPECT_EQ(mask_of("home/open.txt"), 0077);
  EXPECT_EQ(mask_of("link"), 0077);
  EXPECT_EQ(privacy_mask({file}, dir_ / "home/run"), 0);
}

TEST_F(Privacy, TheCacheIsItsOwnersAloneEvenIfItWasOpen) {
  const fs::path folder = cache_ / "trainrun/data";
  const fs::path source = write("a.txt", 0600);
  for (int use = 0; use < 2; ++use) {
    map_cached({source}, "copy", [&](AtomicFile& file) {
      EXPECT_EQ(mode_of(folder), 0700);
      file.append("secret");
    });
    EXPECT_EQ(mode_of(folder), 0700);
    EXPECT_EQ(mode_of(cache_entries().at(0)), 0600);
    ::chmod(folder.c_str(), 0755);
  }
}

using CacheEntry = FileTest;

TEST_F(CacheEntry, IsRebuiltAfterAnEditThatKeepsTheSizeAndTheTime) {
  const fs::path source = dir_.write("a.txt", std::string(8 << 20, 'a'));
  int builds = 0;
  const auto use = [&] { map_cached({source}, "count", [&](AtomicFile&) { ++builds; }); };
  use();
  const auto written = fs::last_write_time(source);
  struct stat before {
  }, after{};
  ::stat(source.c_str(), &before);
  // The byte lies between the blocks that are sampled. The clock may need a moment to move on.
  do {
    std::fstream(source, std::ios::in | std::ios::out).seekp(100'000).put('b');
    fs::last_write_time(source, written);
    ::stat(source.c_str(), &after);
  } while (after.st_ctim.tv_sec == before.st_ctim.tv_sec && after.st_ctim.tv_nsec == before.st_ctim.tv_nsec);
  use();
  EXPECT_EQ(builds, 2);
}

}  // namespace
}  // namespace trainrun::testing
