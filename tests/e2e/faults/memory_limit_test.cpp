// Memory that a control group withholds, or that other workers of the machine need, is not free.

#include "kernels/cpu/host_memory.h"
#include "tests/e2e/faults/runs.h"

namespace trainrun::testing {
namespace {

class HostMemory : public ::testing::Test {
 protected:
  HostMemory() {
    root_.write("proc/sys/kernel/random/boot_id", "boot\n");
    root_.write("proc/meminfo", "MemTotal:  900 kB\nMemAvailable:   100 kB\nSwapFree:  2 kB\n");
  }
  void set(const std::string& file, const std::string& text) const {
    root_.write("sys/fs/cgroup/" + file, text);
  }
  std::size_t available() const { return cpu::available_memory(root_.path()); }

  TempDir root_;
};

TEST_F(HostMemory, Version2LimitsOfEveryAncestorCount) {
  root_.write("proc/self/cgroup", "0::/job/step\n");
  set("job/step/memory.max", "max\n");
  EXPECT_EQ(available(), 102 * 1024);
  set("job/memory.max", "9000\n");
  set("job/memory.current", "5000\n");
  set("job/memory.stat", "anon 1\nfile 4000\ninactive_file 1000\nactive_file 2000\n");
  EXPECT_EQ(available(), 7000 + 2048);
  set("job/memory.swap.max", "0\n");
  EXPECT_EQ(available(), 7000);
  set("job/step/memory.max", "100\n");
  set("job/step/memory.current", "200\n");
  EXPECT_EQ(available(), 2048);
  const std::vector<cpu::MemoryPool> pools = cpu::memory_pools(root_.path());
  ASSERT_EQ(pools.size(), 3);
  EXPECT_NE(pools[1].id, pools[2].id);
}

TEST_F(HostMemory, AVersion1ContainerHasItsOwnGroupAtTheTop) {
  root_.write("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/\n");
  set("memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(cpu::memory_pools(root_.path()).size(), 1);
  set("memory/memory.limit_in_bytes", "9000\n");
  set("memory/memory.usage_in_bytes", "5000\n");
  set("memory/memory.stat", "inactive_file 1\ntotal_inactive_file 1000\ntotal_active_file 500\n");
  EXPECT_EQ(available(), 5500 + 2048);
  set("memory/memory.memsw.limit_in_bytes", "9500\n");
  set("memory/memory.memsw.usage_in_bytes", "5200\n");
  EXPECT_EQ(available(), 5800);
}

TEST(MemoryCheck, AddsUpTheNodesOfOneMachine) {
  TinyJob job(TinyModel::mlp);
  EXPECT_TRUE(fails_with(job.run({on_nodes({1, 2}), "train.batch_size=2000000000"}).process, 2,
                         {"the machine of rank", "for 3 workers"}));
}

// The job sees a folder of the test's in place of the control groups.
TEST_F(HostMemory, ALimitThatFitsOneWorkerRefusesThree) {
  if (run_process({"unshare", "--mount", "true"}).status != 0)
    GTEST_SKIP() << "cannot make a mount namespace";
  for (const char* file :
       {"memory.max", "memory/memory.limit_in_bytes", "memory/memory.memsw.limit_in_bytes"})
    set(file, std::to_string(48 << 20));
  set("memory.swap.max", "0");
  const TinyJob job(TinyModel::mlp);
  const auto run_on = [&](const std::vector<int>& nodes) {
    // Four million weights take 16 MB, and so do their gradients.
    const Overrides settings{
        on_nodes(nodes),        "model.layers=[{linear: 2000}, {linear: 2000}, {linear: 5}]",
        "optimizer.momentum=0", "optimizer.lr=1e-4",
        "train.steps=1",        "checkpoint=false"};
    return run_process(Words{"unshare", "--mount", "sh", "-c",
                             R"(mount --bind "$0" /sys/fs/cgroup && exec "$@")", root_ / "sys/fs/cgroup"} +
                       trainrun_command(job_arguments(job.file(), settings)));
  };
  const ProcessResult alone = run_on({1});
  EXPECT_EQ(alone.status, 0) << alone;
  EXPECT_TRUE(
      fails_with(run_on({1, 1, 1}), 2, {"the control group of rank", "for 3 workers", "48 MiB are free"}));
}

}  // namespace
}  // namespace trainrun::testing
