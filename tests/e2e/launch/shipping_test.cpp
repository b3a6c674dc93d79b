#include <fmt/core.h>

#include "tests/support/jobs.h"
#include "tests/support/ssh_server.h"

namespace trainrun::testing {
namespace {

namespace fs = std::filesystem;
using fs::perms;

class Shipping : public LaunchTest {
 protected:
  Words on(const std::string& keys) const {
    folder_.write("nodes.yml", topology_of({server_.node(keys)}));
    return {"-c", "nodes.yml"};
  }
  // Trains the job here and on the server, and expects the same result.
  void expect_same_over_ssh(const std::string& job) const {
    folder_.write("job.yml", job + "\ndevice: cpu\ncheckpoint: false\n");
    const ProcessResult local = run({"-c", "job.yml", "--set", "output=here"});
    ASSERT_EQ(local.status, 0) << local;
    const ProcessResult remote = run(on("") + Words{"-c", "job.yml", "--set", "output=there"});
    ASSERT_EQ(remote.status, 0) << remote;
    EXPECT_TRUE(same_training(folder_ / "there", folder_ / "here"));
  }

  SshServer server_;
};

TEST_F(Shipping, APatternMatchesTheSameFilesThereAndNoOthersTravel) {
  int number = 0;
  for (const char* name : {"[d]/top.txt", "[d]/a/one.txt", "[d]/a/b/c/deep.txt", "held/out.txt",
                           "[d]/a/folder.txt/unread.md", "[d]/.hidden/unread.txt"})
    folder_.write(name, fmt::format("{0} is the text number {1}, and {0} says so twice.", name, ++number));
  // `**` follows no link, but a host has the link's files in a plain folder.
  fs::create_directory_symlink(folder_ / "held", folder_ / "[d]/held");
  expect_same_over_ssh(R"(
model: {type: gpt2, n_layer: 1, n_embd: 8, n_head: 2, n_positions: 8, vocab_size: 256}
data: {format: text, train: "[d]/**/*.txt", eval: "[d]/h*/out.txt"}
train: {batch_size: 4})");
  for (const fs::path& file : fs::recursive_directory_iterator(server_.path("cache/inputs")))
    EXPECT_NE(file.stem(), "unread");
}

TEST_F(Shipping, ShipTakesPatternsOfAnyDepthAndKeepsWhatItReplaces) {
  for (const char* name : {"top.py", "src/a/b/deep.py", "src/notes.md"}) folder_.write(name, "new\n");
  for (const std::string place : {"remote", "local"}) {
    const TempDir workdir;
    workdir.write("top.py", "edited there\n");
    const std::string keys = "workdir: " + workdir.path().string();
    const Words job = (place == "remote" ? on(keys) : Words{"--set", "nodes={" + keys + "}"}) +
                      Words{"--set", "ship=['**/*.py']", "sh", "-c", "find . -type f | sort | xargs cat"};
    const ProcessResult result = run(job, {{"XDG_CACHE_HOME", folder_ / ".cache"}});
    EXPECT_EQ(result.out, "[rank 0] new\n[rank 0] new\n[rank 0] edited there\n") << place << result;
    EXPECT_THAT(result.err, HasSubstr("'ship' has replaced"));
  }
}

TEST_F(Shipping, CopiesAndLogsAreNoMoreOpenThanTheirSources) {
  const auto is_open = [](const fs::path& path) {
    return (fs::status(path).permissions() & (perms::group_all | perms::others_all)) != perms::none;
  };
  write_training_job(folder_);
  const perms open_folder = perms::owner_all | perms::group_exec | perms::others_read | perms::others_exec;
  fs::permissions(folder_.path(), open_folder);
  fs::permissions(folder_.write("token", "secret"), perms::owner_read);
  fs::permissions(folder_.write("closed/key", "secret too").parent_path(), perms::owner_all);
  fs::permissions(folder_.write("public", "for all"), static_cast<perms>(0644));
  // The user made this cache, and an earlier release left a folder in it.
  for (const char* name : {"cache", "cache/inputs", "work"}) {
    fs::create_directory(server_.path(name));
    fs::permissions(server_.path(name), open_folder);
  }
  const ProcessResult result =
      run(on("workdir: " + server_.path("work").string()) +
          Words{"-c", "job.yml", "--set", "ship=[token, closed, public]", "--set", "output=run"});
  ASSERT_EQ(result.status, 0) << result;
  for (const fs::path& entry : fs::directory_iterator(server_.path("cache")))
    EXPECT_FALSE(is_open(entry)) << entry;
  EXPECT_FALSE(is_open(server_.path("work/token")));
  EXPECT_FALSE(is_open(server_.path("work/closed/key")));
  EXPECT_EQ(read_text(server_.path("work/public")), "for all");
  EXPECT_FALSE(is_open(folder_ / "run/logs/rank0.log"));
}

TEST_F(Shipping, TheFoldersOfANodeTakeItsOwnVariables) {
  folder_.write("file", "");
  const Words job = on("workdir: $HOME/$PART, env: {PART: w}") +
                    Words{"--set", "nodes.cache_dir=${HOME}/$PART-cache", "--set", "ship=file"};
  const ProcessResult result = run(job + Words{"pwd"});
  EXPECT_EQ(result.out, fmt::format("[rank 0] {}\n", fs::weakly_canonical(server_.path("w")).string()))
      << result;
  EXPECT_TRUE(fs::exists(server_.path("w-cache/objects")));
  for (const std::string key : {"workdir", "cache_dir"}) {
    EXPECT_TRUE(
        fails_with(run(job + Words{"--set", "nodes." + key + "=$ONLY_HERE", "pwd"}, {{"ONLY_HERE", "x"}}), 1,
                   {"its '" + key + "' uses the variable ONLY_HERE"}));
  }
}

TEST_F(Shipping, WhatACommandSavesOutlivesTheCache) {
  folder_.write("file", "");
  const Words job = on("") + Words{"--set", "nodes.cache_dir=null",     "--set", "ship=file", "sh",
                                   "-c",    "echo x >>saved; cat saved"};
  EXPECT_THAT(run(job).err, HasSubstr("the command runs in ~/.local/share/trainrun/work/"));
  ASSERT_GT(fs::remove_all(server_.path(".cache")), 0);
  EXPECT_EQ(run(job).out, "[rank 0] x\n[rank 0] x\n");
}

TEST_F(Shipping, HeturunsOptionsAndItsChiefThatOnlyLaunchesWork) {
  folder_.write("nodes.yml", topology_of({"{host: localhost, chief: true}", server_.node("workers: 2")}));
  const ProcessResult result = run({"--config", "nodes.yml", "--set", "nodes.1.identity=null", "--identify",
                                    server_.path("identity"), "printenv", "WORLD_SIZE"});
  EXPECT_EQ(sorted_lines(result.out), Words({"[rank 0] 2", "[rank 1] 2"})) << result;
}

}  // namespace
}  // namespace trainrun::testing
