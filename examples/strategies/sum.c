/* Data parallelism in plain C: the least that a strategy can be. */
#include <trainrun/plugin.h>

static const trainrun_host* host;

static void reduce(void* state, trainrun_context* context, const trainrun_bucket* bucket) {
  (void)state;
  host->all_reduce(context, TRAINRUN_AXIS, bucket->gradients, TRAINRUN_SUM);
}

const trainrun_strategy* trainrun_plugin(const trainrun_host* given) {
  static const trainrun_strategy strategy = {
      .size = sizeof strategy,
      .abi_version = TRAINRUN_ABI_VERSION,
      .flags = TRAINRUN_SPLITS_BATCH | TRAINRUN_REPLAYABLE,
      .name = "sum",
      .summary = "Sums the gradients.",
      .reduce = reduce,
  };
  host = given;
  return &strategy;
}
