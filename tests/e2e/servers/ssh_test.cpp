#include <fmt/core.h>

#include "tests/support/ssh_server.h"
#include "tests/support/table_job.h"

namespace trainrun::testing {
namespace {

TEST(OverSsh, TheTopologiesOfConfigsMatchOneProcessOnWideAndDeep) {
  const TempDir folder;
  ASSERT_EQ(run_process({build_dir() / "bin/make_clicks", folder / "clicks.csv", "400", "50"}).status, 0);
  const Overrides small{"data.train=" + (folder / "clicks.csv").string(),
                        "data.hash_buckets=41",
                        "model={type: wide_deep, embedding_dim: 3, hidden: [9], activation: gelu}",
                        "optimizer={type: sgd, lr: 0.1}",
                        "train={batch_size: 37, steps: 10, threads: 1}",
                        "device=cpu"};
  int runs = 0;
  const auto train = [&](const std::string& topology, Overrides more) {
    std::filesystem::path output = folder / fmt::format("run{}", ++runs);
    more.insert(more.begin(), small.begin(), small.end());
    more.push_back("output=" + output.string());
    const ProcessResult result = run_trainrun(Words{"-c", source_dir() / "configs/wdl_clicks.yml"} +
                                              job_arguments(source_dir() / "configs" / topology, more));
    EXPECT_EQ(result.status, 0) << result;
    return output;
  };
  const auto one_process = train("local_allreduce.yml", {"nodes.0.workers=1"});

  const SshServer first;
  const SshServer second;
  const std::string hosts = fmt::format("nodes=[{}, {}]", first.node("workers: 2, servers: 1"),
                                        second.node("workers: 1, servers: 1"));
  for (const char* dense : {"strategy.dense=server", "strategy.dense=allreduce"}) {
    EXPECT_TRUE(same_training(train("local_ps.yml", {dense}), one_process)) << dense;
    EXPECT_TRUE(
        same_training(train("remote_ps.yml", {dense, hosts, "launch.ssh_config=/dev/null"}), one_process))
        << dense;
  }
}

}  // namespace
}  // namespace trainrun::testing
