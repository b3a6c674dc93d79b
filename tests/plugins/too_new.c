/* A plugin that was built for a later version of the interface. */

#include <trainrun/plugin.h>

const trainrun_strategy* trainrun_plugin(const trainrun_host* host) {
  static const trainrun_strategy strategy = {
      .size = sizeof strategy, .abi_version = TRAINRUN_ABI_VERSION + 1, .name = "too_new"};
  (void)host;
  return &strategy;
}
