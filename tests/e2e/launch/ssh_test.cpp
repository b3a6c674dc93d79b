#include <fmt/core.h>

#include <csignal>

#include "tests/support/ssh_server.h"

namespace trainrun::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

// Each test runs over libssh and over the system's ssh.
class SshLaunch : public LaunchTest, public ::testing::WithParamInterface<std::string> {
 protected:
  Words on(const Words& nodes) const {
    folder_.write("nodes.yml", topology_of(nodes));
    return {"-c", "nodes.yml", "--set", "launch.ssh=" + GetParam()};
  }
  // The server as the alias "box" of an SSH configuration.
  Words by_alias(const std::string& settings) const {
    folder_.write("config",
                  fmt::format("Host box\n HostName 127.0.0.1\n Port {}\n UserKnownHostsFile {}\n{}\n",
                              server_.port(), server_.path("known_hosts").string(), settings));
    return on({"{host: box, cache_dir: cache}"}) + Words{"--set", "launch.ssh_config=config"};
  }

  SshServer server_;
};

INSTANTIATE_TEST_SUITE_P(, SshLaunch, ::testing::Values("builtin", "system"),
                         [](const auto& test) { return test.param; });

TEST_P(SshLaunch, ArgumentsAndVariablesArriveByteForByteAndLeaveNoTrace) {
  const std::string odd = "a b'c\"d $HOME `id` \\ ; * \xff\xc3\xa9";
  // The process list is the whole machine's, so both values carry a word that no other program has.
  const std::string secret = "hush-" + server_.name();
  const Words job = on({server_.node(fmt::format(R"(env: {{TOKEN: , TEXT: "it's\t$x {}"}}, workdir: {})",
                                                 secret, server_.path("").string()))});
  const ProcessResult result = run(
      job + Words{"--set", "output=run", "sh", "-c",
                  R"(printf '%s|' "$@" "$TOKEN" "$TEXT" > got; cat /proc/[0-9]*/cmdline > processes; true)",
                  "sh", odd, "", "two\nlines"},
      {{"TOKEN", secret}});
  ASSERT_EQ(result.status, 0) << result;
  EXPECT_EQ(read_text(server_.path("got")), fmt::format("{0}||two\nlines|{1}|it's\t$x {1}|", odd, secret));
  EXPECT_THAT(result.out + result.err + read_text(folder_ / "run/job.yml"), Not(HasSubstr(secret)));
  // No matcher: it would print other programs' arguments, and CTest looks for its skip mark in the output.
  const std::string processes = read_text(server_.path("processes"));
  EXPECT_NE(processes.find("--agent"), std::string::npos);
  EXPECT_EQ(processes.find(secret), std::string::npos);
}

TEST_P(SshLaunch, ShipsItselfOnceAndFilesWhenTheyChange) {
  folder_.write("main.sh",
                "cat lib/word; grep -o '/.*libyaml.*' /proc/$PPID/maps | head -1; echo $LD_LIBRARY_PATH.");
  folder_.write("lib/word", "first\n");
  const Words job = on({server_.node()});
  const Words shipped = job + Words{"--set", "ship=[main.sh, lib]", "sh", "main.sh"};

  const ProcessResult cold = run(shipped);
  EXPECT_THAT(cold.err, HasSubstr("copying trainrun"));
  EXPECT_THAT(cold.out,
              AllOf(HasSubstr("first"), HasSubstr(server_.path("cache").string()), HasSubstr("] .\n")))
      << cold;
  EXPECT_EQ(fs::status(server_.path("cache")).permissions(), fs::perms::owner_all);
  EXPECT_THAT(run(shipped).err, Not(HasSubstr("copying")));

  folder_.write("lib/word", "second\n");
  const ProcessResult changed = run(shipped);
  EXPECT_THAT(changed.err, AllOf(HasSubstr("copying 1 of"), Not(HasSubstr("copying trainrun"))));
  EXPECT_THAT(changed.out, HasSubstr("second"));
  EXPECT_THAT(run(job + Words{"--set", "nodes.workdir=/", "sh", "main.sh"}).err,
              HasSubstr("Add 'ship: [main.sh]'"));
}

TEST_P(SshLaunch, BringsBackResultsAndAFloodOfOutput) {
  const Words job = on({server_.node("workers: 2")});
  ASSERT_EQ(run(job + Words{"--set", "output=run"} + rank_program("report")).status, 0);
  EXPECT_EQ(read_text(folder_ / "run/model.safetensors"), std::string(3'000'000, 'w'));
  EXPECT_TRUE(fs::exists(folder_ / "run/summary.json"));

  ASSERT_EQ(run(job + Words{"--set", "output=flood", "seq", "1000000"}).status, 0);
  EXPECT_TRUE(read_text(folder_ / "flood/logs/rank1.log") == run_process({"seq", "1000000"}).out);
}

TEST_P(SshLaunch, EachWayOfFailingToLogInHasItsOwnMessage) {
  const SshServer unknown, changed, revoked, refusing;
  const std::string other_key = make_key(folder_ / "other");
  unknown.write("known_hosts", "");
  changed.write("known_hosts", changed.known_as(other_key));
  const std::string line = read_text(revoked.path("known_hosts"));
  revoked.write("known_hosts", line + "@revoked " + line);
  refusing.write("authorized_keys", other_key);
  const std::string closed = fmt::format("{}", free_port());
  const Words job = on({"localhost", unknown.node(), changed.node(), revoked.node(), refusing.node(),
                        "{host: 127.0.0.1, port: " + closed + "}"});
  const auto for_ever =
      AllOf(HasSubstr(changed.name() + ": the host key has changed"),
            HasSubstr(revoked.name() + ": the host key is revoked"),
            HasSubstr(refusing.name() + ": login refused"), HasSubstr(closed + ": connection refused"));

  const ProcessResult result = run(job + Words{"touch", "started"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, AllOf(for_ever, HasSubstr(unknown.name() + ": unknown host key")));
  EXPECT_THAT(run(job + Words{"--accept-new-host-keys", "touch", "started"}).err,
              AllOf(for_ever, Not(HasSubstr("unknown host key"))));
  EXPECT_FALSE(fs::exists(folder_ / "started"));
  EXPECT_EQ(run(on({unknown.node()}) + Words{"true"}).status, 0);
}

TEST_P(SshLaunch, UsesAliasesKeysGivenOnTheCommandLineAndTheAgent) {
  const Words job = by_alias("");
  EXPECT_THAT(run(job + Words{"true"}).err, HasSubstr("box: login refused"));
  EXPECT_EQ(run(job + Words{"-i", server_.path("identity"), "true"}).status, 0);

  const Process agent({"ssh-agent", "-D", "-a", folder_ / "agent"});
  const std::map<std::string, std::string> with_agent = {{"SSH_AUTH_SOCK", folder_ / "agent"}};
  ASSERT_TRUE(eventually([&] {
    return run_process({"ssh-add", server_.path("identity")}, here(with_agent)).status == 0;
  }));
  EXPECT_EQ(run(job + Words{"true"}, with_agent).status, 0);
}

TEST_P(SshLaunch, GoesThroughAJumpHost) {
  const SshServer gate;
  // The first copy is much quicker without the jump.
  ASSERT_EQ(run(by_alias("") + Words{"-i", server_.path("identity"), "true"}).status, 0);
  const Words job =
      by_alias(fmt::format(" IdentityFile {}\n ProxyJump gate\nHost gate\n HostName 127.0.0.1\n Port {}\n "
                           "IdentityFile {}\n UserKnownHostsFile {}",
                           server_.path("identity").string(), gate.port(), gate.path("identity").string(),
                           gate.path("known_hosts").string()));
  EXPECT_EQ(run(job + Words{"echo", "through"}).out, "[rank 0] through\n");
  gate.write("known_hosts", "");
  const ProcessResult refused = run(job + Words{"true"});
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.err, HasSubstr("its jump host: unknown host key"));
}

TEST_P(SshLaunch, NamesTheRemoteRankThatFailed) {
  const ProcessResult result =
      run(on({"localhost", server_.node()}) +
          Words{"sh", "-c", "[ $RANK = 1 ] || exec sleep 200; echo why >&2; exit 3"});
  EXPECT_EQ(result.status, 3);
  EXPECT_THAT(result.err, AllOf(HasSubstr("rank 1 (" + server_.name()), ::testing::EndsWith("    why\n")));
}

TEST_P(SshLaunch, NothingOutlivesTheLauncher) {
  for (const int signal : {SIGINT, SIGKILL}) {
    Process launcher(trainrun_command(on({server_.node("workers: 2")}) + stubborn_command()), here());
    const std::vector<RankPids> ranks = wait_for_ranks(launcher, 2);
    launcher.signal(signal);
    EXPECT_EQ(launcher.wait().status, 128 + signal);
    EXPECT_TRUE(eventually([&] { return !any_running(ranks); }));
  }
}

using SshHosts = LaunchTest;

TEST_F(SshHosts, ACertificateNeedsNoSetting) {
  make_key(folder_ / "authority");
  const SshServer server("127.0.0.1", {}, "TrustedUserCAKeys " + (folder_ / "authority.pub").string());
  server.write("authorized_keys", "");
  run_process(
      {"sh", "-c", R"sh(ssh-keygen -s authority -I test -n "$(id -un)" "$0")sh", server.path("identity.pub")},
      here());
  folder_.write("nodes.yml", topology_of({server.node()}));
  const ProcessResult result = run({"-c", "nodes.yml", "true"});
  EXPECT_EQ(result.status, 0) << result;
}

TEST_F(SshHosts, AHostFileNamesTheHostsAndTheirSlots) {
  const SshServer server;
  folder_.write("config", fmt::format("Host *\n HostName 127.0.0.1\n Port {}\n UserKnownHostsFile {}\n",
                                      server.port(), server.path("known_hosts").string()));
  folder_.write("hosts", "big slots=3\r\nspare slots=4\r\n# the small one\r\nsmall slots=1\r\n");
  const ProcessResult result = run({"--hostfile", "hosts", "--exclude", "spare@big:1", "-i",
                                    server.path("identity"), "--set", "launch.ssh_config=config", "sh", "-c",
                                    "echo $WORLD_SIZE $GROUP_RANK $LOCAL_RANK $CUDA_VISIBLE_DEVICES."});
  EXPECT_THAT(sorted_lines(result.out),
              ElementsAre("[rank 0] 3 0 0 0,2.", "[rank 1] 3 0 1 0,2.", "[rank 2] 3 1 0 ."))
      << result;
}

TEST_F(SshHosts, TheHostsSettleTheDeviceAndAMissingLibraryIsNamed) {
  const SshServer server;
  write_training_job(folder_);
  // Each host finds another "cuda", and the launcher neither. The second needs a library that is not there.
  std::string module = read_text(build_dir() / "tests/backends/delayed.so");
  folder_.write("whole/cuda.so", module);
  folder_.write("broken/cuda.so", module.replace(module.find("libstdc++.so.6"), 14, "libcudnn.so.99"));
  const auto node = [&](const std::string& name) {
    return server.node(fmt::format("env: {{TRAINRUN_BACKEND_PATH: {}}}", (folder_ / name).string()));
  };
  const auto launch = [&](const Words& nodes, const std::string& device) {
    folder_.write("nodes.yml", topology_of(nodes));
    return run({"-c", "nodes.yml", "-c", "job.yml", "--set", "device=" + device, "--set", "output=run",
                "--overwrite"});
  };
  ASSERT_EQ(launch({node("whole")}, "auto").status, 0);
  EXPECT_THAT(read_text(folder_ / "run/job.yml"), HasSubstr("device: cuda"));

  const ProcessResult mixed = launch({node("whole"), node("broken")}, "auto");
  EXPECT_EQ(mixed.status, 0) << mixed;
  EXPECT_THAT(mixed.err, AllOf(HasSubstr("The device is cpu, since"), HasSubstr("libcudnn.so.99")));
  const ProcessResult refused = launch({node("broken")}, "cuda");
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.err, AllOf(HasSubstr(server.name() + ": it cannot use 'device: cuda': libcudnn.so.99"),
                                 HasSubstr("Install that library")));
}

TEST_F(SshHosts, HostsThatShareAHomeFolderFillOneCacheAtOnce) {
  const SshServer server;
  write_training_job(folder_);
  folder_.write("nodes.yml", topology_of(Words(3, server.node())));
  const ProcessResult result = run({"-c", "nodes.yml", "-c", "job.yml"});
  ASSERT_EQ(result.status, 0) << result;
  // An object that had been replaced would no longer be the file that is in use.
  for (const fs::path& object : fs::directory_iterator(server.path("cache/objects")))
    EXPECT_GE(fs::hard_link_count(object), 2) << object;
}

TEST_F(SshHosts, RefusesAHostThatCannotRunThisProgram) {
  // The shell that each server starts finds one tool replaced.
  const auto with_tool = [&](const std::string& tool, const std::string& output) {
    const fs::path script = folder_.write(fs::path(tool) / tool, "#!/bin/sh\nprintf '" + output + "\\n'\n");
    fs::permissions(script, fs::perms::owner_all);
    return SshServer(
        "127.0.0.1", {},
        fmt::format("ForceCommand echo Welcome; PATH={}:$PATH exec sh", script.parent_path().string()));
  };
  const SshServer other_cpu = with_tool("uname", "Linux vax");
  const SshServer old = with_tool("getconf", "glibc 2.9");
  const SshServer full = with_tool("df", "title\\n/dev/a 9 9 2048 99 /");
  folder_.write("nodes.yml", topology_of({other_cpu.node(), old.node(), full.node()}));
  EXPECT_THAT(sorted_lines(run({"check", "-c", "nodes.yml"}).err),
              ::testing::UnorderedElementsAre(HasSubstr("it is Linux vax"), HasSubstr("it has glibc 2.9"),
                                              HasSubstr("has 2 MiB free")));
}

TEST_F(SshHosts, CheckReportsEveryProblemAtOnce) {
  const SshServer good, bad;
  write_training_job(folder_);
  folder_.write("nodes.yml",
                topology_of({good.node(),
                             bad.node("workdir: /no/such, env: {CUDA_VISIBLE_DEVICES: 0}, devices: [1]")}));
  const ProcessResult result =
      run({"check", "-c", "nodes.yml", "-c", "job.yml", "--set", "data.train.inputs=lost.npy"});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.out, HasSubstr(good.name() + ": ready"));
  EXPECT_THAT(result.err,
              AllOf(HasSubstr("lost.npy"), HasSubstr(bad.name() + ": cannot enter the workdir /no/such"),
                    HasSubstr(bad.name() + ": 'devices' names GPU 1")));
  EXPECT_EQ(run({"check", "-c", "nodes.yml", "-c", "job.yml", "--set", "nodes.1.workdir=/", "--set",
                 "nodes.1.devices=[0]"})
                .status,
            0);
  EXPECT_FALSE(fs::exists(folder_ / "runs"));
}

TEST_F(SshHosts, UnequalHostsAndSharesTrainWhatOneProcessDoes) {
  const SshServer first, second;
  write_training_job(folder_);
  folder_.write("nodes.yml", topology_of({"localhost", first.node("workers: 2, chief: true"),
                                          second.node("batch_share: 3")}));
  ASSERT_EQ(run({"-c", "job.yml", "--set", "output=one"}).status, 0);
  const ProcessResult result = run({"-c", "nodes.yml", "-c", "job.yml", "--set", "output=many"});
  ASSERT_EQ(result.status, 0) << result;
  EXPECT_TRUE(same_training(folder_ / "many", folder_ / "one"));
}

TEST_F(SshHosts, APluginTravelsWhetherItIsGivenByPathOrFoundByName) {
  const SshServer server;
  write_training_job(folder_);
  folder_.write("nodes.yml", topology_of({server.node("workers: 2")}));
  const fs::path plugin =
      folder_.write("plugins/mine.so", read_text(build_dir() / "lib/trainrun/plugins/allreduce.so"));
  for (const std::string strategy : {"mine", "plugins/mine.so"}) {
    const ProcessResult result = run({"-c", "nodes.yml", "-c", "job.yml", "--set", "strategy=" + strategy},
                                     {{"TRAINRUN_PLUGIN_PATH", plugin.parent_path()}});
    EXPECT_EQ(result.status, 0) << result;
  }
  Words places;
  for (const auto& entry : fs::recursive_directory_iterator(server.path("cache"))) {
    if (entry.path().filename() == "mine.so")
      places.push_back(*entry.path().lexically_relative(server.path("cache")).begin());
  }
  std::ranges::sort(places);
  EXPECT_THAT(places, ElementsAre("inputs", "programs"));
}

}  // namespace
}  // namespace trainrun::testing
