#include "core/io/cache.h"

#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "tests/core/io/file_fixture.h"

namespace trainrun::testing {
namespace {

namespace fs = std::filesystem;

class Cache : public FileTest {
 protected:
  // Caches the source twice over, and logs each build.
  std::string doubled(std::string_view recipe = "twice") const {
    const auto build = [&](AtomicFile& file) {
      std::ofstream(dir_ / "builds", std::ios::app) << 'x';
      file.append(read_text(source_));
      file.append(read_text(source_));
    };
    return std::string(map_cached({source_}, recipe, build).bytes);
  }
  std::size_t builds() const { return fs::file_size(dir_ / "builds"); }

  fs::path source_ = dir_.write("source", "ab");
};

TEST_F(Cache, BuildsOnceForEachRecipe) {
  EXPECT_EQ(doubled(), "abab");
  EXPECT_EQ(doubled(), "abab");
  EXPECT_EQ(builds(), 1U);
  doubled("another");
  EXPECT_EQ(builds(), 2U);
}

TEST_F(Cache, ReplacesTheEntryWhenTheSourceChangesButKeepsItsSizeAndTime) {
  doubled();
  const auto time = fs::last_write_time(source_);
  fs::last_write_time(dir_.write("source", "cd"), time);
  EXPECT_EQ(doubled(), "cdcd");
  EXPECT_EQ(cache_entries().size(), 1U);
}

TEST_F(Cache, RebuildsAnEntryThatWasCutShort) {
  doubled();
  fs::resize_file(cache_entries().at(0), 3);
  EXPECT_EQ(doubled(), "abab");
}

TEST_F(Cache, OneOfManyProcessesBuilds) {
  const std::string content(4 << 20, 'z');
  dir_.write("source", content);
  std::vector<pid_t> children(6);
  for (pid_t& child : children) {
    child = fork();
    if (child == 0) _exit(doubled() == content + content ? 0 : 1);
  }
  for (const pid_t child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  EXPECT_EQ(builds(), 1U);
}

TEST_F(Cache, RecoversFromAKilledBuilder) {
  const pid_t child = fork();
  if (child == 0) map_cached({source_}, "twice", [](AtomicFile&) { raise(SIGKILL); });
  waitpid(child, nullptr, 0);
  ASSERT_EQ(cache_entries().size(), 1U);
  EXPECT_EQ(doubled(), "abab");
  EXPECT_EQ(cache_entries().size(), 1U);
}

TEST_F(Cache, SaysWhatToSetWhenItCannotWrite) {
  setenv("XDG_CACHE_HOME", source_.c_str(), 1);
  EXPECT_THAT([&] { doubled(); }, ::testing::ThrowsMessage<Error>(::testing::HasSubstr("XDG_CACHE_HOME")));
}

using Atomic = FileTest;

TEST_F(Atomic, KeepsTheOldContentUntilCommitAndLeavesNothingElse) {
  const fs::path path = dir_.write("file", "old");
  AtomicFile(path).append("abandoned");
  EXPECT_EQ(read_text(path), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(dir_.path()), {}), 1);

  const std::string large(3 << 20, 'b');
  AtomicFile file(path);
  file.append("a");
  file.append(large);
  file.write_at(0, "A");
  file.append("c");
  file.commit();
  EXPECT_TRUE(read_text(path) == "A" + large + "c");
}

TEST_F(Atomic, WritesThroughALinkAndLeavesAPipeAlone) {
  fs::create_symlink(dir_.write("target", "old"), dir_ / "link");
  write_file_atomically(dir_ / "link", "new");
  EXPECT_EQ(read_text(dir_ / "target"), "new");

  ASSERT_EQ(mkfifo((dir_ / "pipe").c_str(), 0600), 0);
  EXPECT_THAT([&] { write_file_atomically(dir_ / "pipe", "x"); }, refuses("not a regular file"));
  EXPECT_THAT([&] { read_file(dir_ / "pipe", 10); }, refuses("where a file is needed"));
}

}  // namespace
}  // namespace trainrun::testing
