#include <trainrun/plugin.hpp>

namespace {

using namespace trainrun::plugin;

class Counting {
 public:
  explicit Counting(Context& /*context*/) {}

  void update(Context& context) {
    context.metric("calls", ++calls_);
    context.next_update();
  }

 private:
  int calls_ = 0;
};

}  // namespace

TRAINRUN_STRATEGY(Counting, .name = "counting", .summary = "Reports how often its hook has been called.",
                  .flags = TRAINRUN_REPLAYABLE)
