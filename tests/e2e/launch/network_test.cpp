#include <fmt/core.h>

#include <list>

#include "tests/support/sandbox.h"
#include "tests/support/ssh_server.h"

namespace trainrun::testing {
namespace {

using ::testing::ElementsAre;

// Three hosts on a switch with the launcher, each with the faults of a real one: its name resolves to
// 127.0.1.1, its interface has a name of its own, and its container bridge has the same address as the
// others'. None can see this build or the job's folder.
class SeparateHosts : public LaunchTest {
 protected:
  void SetUp() override {
    if (!launcher_.exists() ||
        launcher_.try_to_run("ip link add name switch type bridge; ip link add name a type veth peer name b")
                .status != 0) {
      GTEST_SKIP() << "this user cannot make network namespaces with bridges and veth pairs";
    }
    launcher_.run("ip address add 10.9.0.100/24 dev switch; ip link set switch up");
    for (int n = 1; n <= 3; ++n) {
      const Sandbox& host = hosts_.emplace_back();
      launcher_.run(
          fmt::format("ip link add name wire{0} type veth peer name nic{0} netns {1}; ip link set wire{0} "
                      "master switch up",
                      n, host.pid()));
      const std::filesystem::path names =
          folder_.write(fmt::format("hosts{}", n), fmt::format("127.0.0.1 localhost\n127.0.1.1 node{}\n", n));
      host.run(fmt::format(R"(
          ip address add 10.9.0.{0}/24 dev nic{0}; ip link set nic{0} up
          ip link add name docker0 type bridge; ip address add 172.17.0.1/16 dev docker0; ip link set docker0 up
          hostname node{0}; mount --bind {1} /etc/hosts
          mount -t tmpfs none {2}; mount -t tmpfs none {3})",
                           n, names.string(), build_dir().string(), folder_.path().string()));
      servers_.emplace_back(fmt::format("10.9.0.{}", n), host.enter());
    }
    folder_.write("nodes.yml",
                  topology_of({server(1).node("workers: 2"), server(2).node(), server(3).node()}));
  }

  const Sandbox& host(int n) const { return *std::next(hosts_.begin(), n - 1); }
  const SshServer& server(int n) const { return *std::next(servers_.begin(), n - 1); }
  Words launch(const Words& arguments) const {
    return launcher_.enter() + Words{"env", "-C", folder_.path()} + trainrun_command(arguments);
  }
  ProcessResult run_there(const Words& arguments) const { return run_process(launch(arguments), here()); }

  Sandbox launcher_;
  std::list<Sandbox> hosts_;
  std::list<SshServer> servers_;
};

TEST_F(SeparateHosts, TwoOneAndOneWorkersMatchOneProcess) {
  write_training_job(folder_);
  // One host lacks a library that trainrun needs.
  host(2).run("for library in /usr/lib/*/libyaml-cpp.so.*; do mount --bind /dev/null $library; done");
  ASSERT_EQ(run({"-c", "job.yml", "--set", "output=one"}).status, 0);
  const ProcessResult result = run_there({"-c", "nodes.yml", "-c", "job.yml", "--set", "output=four"});
  ASSERT_EQ(result.status, 0) << result;
  EXPECT_TRUE(same_training(folder_ / "four", folder_ / "one"));
}

TEST_F(SeparateHosts, AddressesAreThoseThatReallyConnectUnlessPinned) {
  for (int n = 1; n <= 3; ++n) {
    // The first looks like the better network, and leads nowhere.
    host(n).run(
        fmt::format("ip link add name dead type veth peer name end; ip address add 10.1.0.{0}/24 dev dead;"
                    "ip link set dead up; ip address add 10.20.0.{0}/24 dev nic{0}",
                    n));
  }
  const Words show = {"sh", "-c", "echo $MASTER_ADDR $GLOO_SOCKET_IFNAME $NCCL_SOCKET_IFNAME"};
  const Words job = {"-c", "nodes.yml"};
  EXPECT_THAT(sorted_lines(run_there(job + show).out),
              ElementsAre("[rank 0] 10.9.0.1 nic1 =nic1", "[rank 1] 10.9.0.1 nic1 =nic1",
                          "[rank 2] 10.9.0.1 nic2 =nic2", "[rank 3] 10.9.0.1 nic3 =nic3"));
  EXPECT_THAT(run_there(job + Words{"--set", "launch.network=10.20.0.0/16"} + show).out,
              HasSubstr("[rank 3] 10.20.0.1 nic3"));
  EXPECT_THAT(run_there(job + Words{"--set", "launch.network=nic1"} + show).err,
              HasSubstr(server(2).name() + ": it has no IPv4 address that fits launch.network"));
}

TEST_F(SeparateHosts, CheckNamesThePairThatCannotConnect) {
  host(3).run("ip route add prohibit 10.9.0.2/32");
  const ProcessResult result = run_there({"check", "-c", "nodes.yml", "--set", "launch.ports=23456"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, HasSubstr(fmt::format("{}: {} cannot connect to it on port 23456", server(2).name(),
                                                server(3).name())));
  EXPECT_THAT(result.err, Not(HasSubstr(server(1).name() + " cannot")));
  EXPECT_THAT(result.out, HasSubstr(server(1).name() + ": ready"));
}

TEST_F(SeparateHosts, AnAgentThatIsStillAtWorkIsNotTakenForLost) {
  // What is sent to an address that nobody has gets no answer, so the probe waits out its time.
  host(3).run("ip neigh replace 10.9.0.2 lladdr 02:00:00:00:00:99 dev nic3");
  const ProcessResult result = run_there({"check", "-c", "nodes.yml", "--set", "launch.link_timeout=2"});
  EXPECT_THAT(result.err, AllOf(HasSubstr(server(3).name() + " cannot connect"), Not(HasSubstr("silent"))));
}

TEST_F(SeparateHosts, HostsWhoseDataDifferAreRefused) {
  write_training_job(folder_);
  const std::string labels = (folder_ / "y.npy").string();
  std::string content = read_text(folder_ / "train_y.npy");
  folder_.write("y.npy", content);
  server(1).write("y.npy", content);
  content[content.size() - 4] ^= 1;
  server(2).write("y.npy", content);
  for (const int n : {1, 2}) host(n).run(fmt::format("cp {} {}", server(n).path("y.npy").string(), labels));

  const ProcessResult result =
      run_there({"-c", "nodes.yml", "-c", "job.yml", "--set", "data.train.labels=" + labels});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, AllOf(HasSubstr(fmt::format("{}: {} differs", server(2).name(), labels)),
                                HasSubstr(fmt::format("{}: {}: no such file", server(3).name(), labels)),
                                Not(HasSubstr("error: " + server(1).name()))));
}

TEST_F(SeparateHosts, ACutLinkEndsTheJobOnBothSides) {
  Process launcher(launch(Words{"-c", "nodes.yml", "--set", "launch.link_timeout=3"} + stubborn_command()),
                   here());
  const std::vector<RankPids> ranks = wait_for_ranks(launcher, 4);
  launcher_.run("ip link set wire2 nomaster");
  const ProcessResult result = launcher.wait();
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, HasSubstr(fmt::format("lost {} (rank 2): it has been silent", server(2).name())));
  EXPECT_TRUE(eventually([&] { return !any_running(ranks); }));
}

TEST_F(SeparateHosts, CollectivesKeepToThePinnedPorts) {
  write_training_job(folder_);
  const Words job = {"-c", "nodes.yml", "-c", "job.yml", "--set", "train.steps=100000000", "--set"};
  const Process running(launch(job + Words{"launch.ports=4100-4199"}), here());
  ASSERT_TRUE(eventually([&] { return !running.out().empty() || !is_running(running.pid()); }));
  const std::string between_hosts = host(2).try_to_run("ss -Htn not dst 10.9.0.100").out;
  EXPECT_THAT(
      sorted_lines(between_hosts),
      AllOf(Not(::testing::IsEmpty()), ::testing::Each(::testing::ContainsRegex(":41[0-9][0-9]( |$)"))))
      << running.err();

  const ProcessResult cramped = run_there(job + Words{"launch.ports=4000"});
  EXPECT_EQ(cramped.status, 1);
  EXPECT_THAT(cramped.err, HasSubstr("Widen launch.ports"));
}

TEST_F(SeparateHosts, ALocalJobListensOnLoopbackOnly) {
  write_training_job(folder_);
  const Process job(
      launch({"-c", "job.yml", "--set", "nodes=[localhost, localhost]", "--set", "train.steps=100000000"}),
      here());
  ASSERT_TRUE(eventually([&] { return job.out().find("step 1/") != std::string::npos; })) << job.err();
  const Words sockets = sorted_lines(launcher_.try_to_run("ss -Htan").out);
  EXPECT_THAT(sockets,
              AllOf(Not(::testing::IsEmpty()),
                    ::testing::Each(::testing::ContainsRegex("^[A-Z-]+ +[0-9]+ +[0-9]+ +127\\.0\\.0\\.1:"))));
}

}  // namespace
}  // namespace trainrun::testing
