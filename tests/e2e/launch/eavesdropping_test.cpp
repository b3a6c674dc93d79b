// What a stranger on the network can see of a whole job, and do to it.

#include <fmt/core.h>

#include <csignal>

#include "core/io/npy.h"
#include "core/io/safetensors.h"
#include "tests/support/jobs.h"
#include "tests/support/sandbox.h"
#include "tests/support/ssh_server.h"

namespace trainrun::testing {
namespace {

// The launcher's host, and a second one at the other end of a wire.
class Eavesdropping : public LaunchTest {
 protected:
  void SetUp() override {
    const std::string wire =
        fmt::format("ip link add name wire type veth peer name wire netns {}", far_.pid());
    if (!near_.exists() || near_.try_to_run(wire).status != 0)
      GTEST_SKIP() << "this user cannot make network namespaces with veth pairs";
    near_.run("ip address add 10.9.0.1/24 dev wire; ip link set wire up");
    far_.run("ip address add 10.9.0.2/24 dev wire; ip link set wire up");
    server_.emplace("10.9.0.2", far_.enter());
  }

  void write_nodes(int far_servers) const {
    folder_.write("nodes.yml",
                  topology_of({"{host: localhost, workers: 1}",
                               server_->node(fmt::format("workers: 1, servers: {}", far_servers))}));
  }
  Words launch(const Words& arguments) const {
    return near_.enter() + Words{"env", "-C", folder_.path()} +
           trainrun_command(Words{"-c", "job.yml", "-c", "nodes.yml", "--overwrite"} + arguments);
  }

  // All that crosses the wire during a job.
  std::string capture(const Words& arguments) const {
    const std::filesystem::path file = folder_ / "capture";
    Process tap(near_.enter() + Words{"tcpdump", "-i", "wire", "-Z", "root", "-U", "--immediate-mode", "-B",
                                      "65536", "-w", file});
    EXPECT_TRUE(eventually([&] { return tap.err().find("listening") != std::string::npos; }));
    const ProcessResult result = run_process(launch(arguments), here());
    EXPECT_EQ(result.status, 0) << result;
    near_.run("bash -c 'echo the last packet >/dev/udp/10.9.0.2/9'");
    EXPECT_TRUE(eventually([&] { return read_text(file).find("the last packet") != std::string::npos; }));
    return read_text(file);
  }

  Sandbox near_, far_;
  std::optional<SshServer> server_;
};

// The first layer passes the marker on as its output, and the second gets it as its gradient.
void write_marked_job(const TempDir& folder, float marker) {
  constexpr std::int64_t kWidth = 16;
  write_npy(folder / "x.npy", {2, kWidth}, std::vector<float>(2 * kWidth, marker));
  write_npy(folder / "y.npy", {2}, std::vector<float>(2, -1));
  std::vector<float> identity(kWidth * kWidth);
  for (std::int64_t row = 0; row < kWidth; ++row) identity[row * kWidth + row] = 1;
  SafetensorsWriter weights(folder / "start.safetensors",
                            {{"0.weight", {kWidth, kWidth}}, {"1.weight", {1, kWidth}}});
  weights.write("0.weight", {0, kWidth * kWidth}, identity.data());
  weights.write("1.weight", {0, kWidth}, std::vector<float>(kWidth).data());
  weights.commit();
  folder.write("job.yml", R"(device: cpu
model: {weights: start.safetensors, layers: [{linear: {features: 16, bias: false}}, {linear: {features: 1, bias: false}}]}
data: {format: npy, train: {inputs: x.npy, labels: y.npy}}
loss: mse
optimizer: {type: sgd, lr: 1}
train: {batch_size: 2, steps: 1, threads: 1}
output: run)");
}

// Strategies change its sign and double it, so only the two bytes that hold neither count.
bool shows(const std::string& capture, float marker) {
  const std::string_view digits(reinterpret_cast<const char*>(&marker), 2);
  for (std::size_t at = capture.find(digits); at != std::string::npos; at = capture.find(digits, at + 1)) {
    std::size_t run = 1;
    while (at + 4 * run < capture.size() && capture.compare(at + 4 * run, 2, digits) == 0) ++run;
    if (run >= 4) return true;
  }
  return false;
}

TEST_F(Eavesdropping, ACaptureShowsTheDataOnlyIfEncryptionIsOff) {
  constexpr float kMarker = 1.2345679F;
  write_marked_job(folder_, kMarker);
  for (const std::string strategy : {"allreduce", "zero", "pipeline", "tensor_parallel", "local_sgd", "ps"}) {
    write_nodes(strategy == "ps" ? 1 : 0);
    const Words job{"--set", "strategy=" + strategy};
    EXPECT_FALSE(shows(capture(job), kMarker)) << strategy;
    EXPECT_TRUE(shows(capture(job + Words{"--set", "launch.encrypt=false"}), kMarker)) << strategy;
  }
}

TEST_F(Eavesdropping, AlteredBytesRestartTheJobAndChangeNoBit) {
  write_training_job(folder_);
  const auto train = [&](const std::string& output) {
    const Words job{"--set", "launch.ports=4100-4199", "--set", "max_restarts=1",
                    "--set", "train.steps=50",         "--set", "output=" + output};
    return read_result(run_process(launch(job), here()), folder_ / output);
  };
  for (const int servers : {0, 1}) {
    write_nodes(servers);
    const JobResult expected = train("calm");
    // The thirtieth long packet for a rank's port is changed. A veth pair does not verify checksums.
    const Sandbox& caller = servers == 0 ? far_ : near_;
    if (caller
            .try_to_run("nft 'add table tamper; add chain tamper out {type filter hook output priority 0;}'")
            .status != 0)
      GTEST_SKIP() << "this kernel has no nftables";
    caller.run(
        "nft 'add rule tamper out tcp dport 4100-4199 meta length > 500 numgen inc mod 1000000 == 30 "
        "@th,800,32 set 0x55555555'");
    const JobResult result = train("altered");
    EXPECT_THAT(result.process.err, AllOf(HasSubstr("altered on the way"), HasSubstr("Restart 1")))
        << servers;
    EXPECT_TRUE(identical(result, expected)) << servers;
  }
}

TEST_F(Eavesdropping, AThousandStrayConnectionsChangeNoBit) {
  write_training_job(folder_);
  write_nodes(1);
  const Words job{"--set", "launch.ports=4100-4101", "--set", "train.steps=100000000"};
  // Of those that get through, a third are silent, a third speak HTTP and a third hang up.
  Process strangers(near_.enter() + Words{"bash", "-c", R"(
      trap '' PIPE
      count=0
      while ((count < 1000 && SECONDS < 100)); do
        for port in 10.9.0.{1,2}/{4100,4101}; do
          { exec {socket}<>/dev/tcp/$port; } 2>/dev/null || continue
          ((++count % 3 != 0)) || printf 'GET / HTTP/1.1\r\n\r\n' >&$socket
          ((count % 3 != 1)) || exec {socket}>&-
        done
      done
      echo $count)"});
  const auto losses_until = [&](const std::string& output,
                                const std::function<bool(std::size_t steps)>& is_enough) {
    Process launcher(launch(job + Words{"--set", "output=" + output}), here());
    EXPECT_TRUE(eventually([&] {
      const auto file = folder_ / output / "metrics.jsonl";
      return !is_running(launcher.pid()) ||
             (std::filesystem::exists(file) && is_enough(std::ranges::count(read_text(file), '\n')));
    }));
    launcher.signal(SIGTERM);
    JobResult result{launcher.wait(), folder_ / output};
    EXPECT_EQ(result.process.status, 128 + SIGTERM) << result.process;
    read_metrics(result);
    return result.losses;
  };
  const std::vector<double> disturbed =
      losses_until("disturbed", [&](std::size_t lines) { return lines > 50 && !strangers.out().empty(); });
  EXPECT_GE(std::stoi(strangers.wait().out), 1000);
  // It takes the same ports, which the closed connections still hold.
  std::vector<double> calm =
      losses_until("calm", [&](std::size_t lines) { return lines > 2 * disturbed.size(); });
  calm.resize(disturbed.size());
  EXPECT_EQ(disturbed, calm);
}

}  // namespace
}  // namespace trainrun::testing
