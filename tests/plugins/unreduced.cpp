// Data parallelism that exchanges nothing, and admits that it is inexact.
#include <trainrun/plugin.hpp>

namespace {

struct Unreduced {};

}  // namespace

TRAINRUN_STRATEGY(Unreduced, .name = "unreduced", .flags = TRAINRUN_SPLITS_BATCH | TRAINRUN_INEXACT)
