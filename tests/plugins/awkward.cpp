// All-reduce in which one rank misbehaves from a given step on.
#include <chrono>
#include <thread>
#include <trainrun/plugin.hpp>

namespace {

using namespace trainrun::plugin;

struct Awkward {
  void reduce(Context& context, const Bucket& bucket) {
    const bool acts =
        context.rank() == context.integer("rank") && context.step() >= context.integer("from_step");
    if (acts) std::this_thread::sleep_for(std::chrono::milliseconds(context.integer("sleep_ms")));
    context.all_reduce(bucket.gradients.slice(acts ? context.integer("skip") : 0, bucket.gradients.count));
  }
};

}  // namespace

TRAINRUN_STRATEGY(Awkward, .name = "awkward", .flags = TRAINRUN_SPLITS_BATCH,
                  .options = {{.name = "rank", .type = TRAINRUN_OPTION_INTEGER, .default_value = "1"},
                              {.name = "from_step", .type = TRAINRUN_OPTION_INTEGER, .default_value = "1"},
                              {.name = "sleep_ms", .type = TRAINRUN_OPTION_INTEGER, .default_value = "0"},
                              {.name = "skip", .type = TRAINRUN_OPTION_INTEGER, .default_value = "0"}})
