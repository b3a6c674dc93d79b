#include <trainrun/plugin.hpp>

namespace {

using namespace trainrun::plugin;

class AllReduce {
 public:
  explicit AllReduce(Context& context) {
    context.set_bucket_bytes(static_cast<std::int64_t>(context.number("bucket_mb") * (1 << 20)));
  }

  void reduce(Context& context, const Bucket& bucket) { context.all_reduce(bucket.gradients); }
};

}  // namespace

TRAINRUN_STRATEGY(
    AllReduce, .name = "allreduce",
    .summary = "Data parallelism: each worker holds the model, and gradients are summed during backward.",
    .flags = TRAINRUN_SPLITS_BATCH | TRAINRUN_REPLAYABLE,
    .options = {{.name = "bucket_mb",
                 .type = TRAINRUN_OPTION_NUMBER,
                 .default_value = "8",
                 .help = "MiB of gradients to gather for one all-reduce",
                 .maximum = 1e6}})
