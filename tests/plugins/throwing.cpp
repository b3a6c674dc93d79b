// Data parallelism whose last rank throws from the chosen hook.

#include <stdexcept>
#include <trainrun/plugin.hpp>

namespace {

using namespace trainrun::plugin;

class Throwing {
 public:
  explicit Throwing(Context& context) { enter(context, "create"); }
  void partition(Context& context) { enter(context, "partition"); }
  void start(Context& context) { enter(context, "start"); }

  void reduce(Context& context, const Bucket& bucket) {
    if (context.step() == 3) enter(context, "reduce");
    context.all_reduce(bucket.gradients);
  }

  void update(Context& context) {
    if (context.step() == 3) enter(context, "update");
    context.next_update();
  }

 private:
  static void enter(Context& context, const std::string& hook) {
    if (context.text("hook") != hook || context.rank() != context.ranks() - 1) return;
    if (context.flag("odd")) throw 42;
    throw std::runtime_error("out of luck");
  }
};

}  // namespace

TRAINRUN_STRATEGY(Throwing, .name = "throwing", .flags = TRAINRUN_SPLITS_BATCH,
                  .options = {{.name = "hook",
                               .default_value = "create",
                               .choices = "create partition start reduce update"},
                              {.name = "odd", .type = TRAINRUN_OPTION_FLAG, .default_value = "false"}})
