// Between nodes, a device's transfers go through pinned memory.

#include "tests/support/jobs.h"

namespace trainrun::testing {
namespace {

TEST(Staging, EqualAndUnequalNodesMatchOneProcess) {
  TinyJob job(TinyModel::gpt2);
  const JobResult expected = job.run({"train.steps=3"});
  for (const std::vector<int>& nodes : {std::vector{2, 2}, std::vector{3, 1}}) {
    for (const std::string strategy :
         {"allreduce", "{name: zero, stage: 3}", "[zero, {name: pipeline, size: 2}]",
          "[{name: pipeline, size: 2}, {name: tensor_parallel, size: 2}]"}) {
      EXPECT_TRUE(matches(
          job.run({on_nodes(nodes), "strategy=" + strategy, "device=delayed", "train.steps=3"}), expected))
          << strategy << " on " << on_nodes(nodes);
    }
  }
}

}  // namespace
}  // namespace trainrun::testing
