#pragma once

namespace trainrun {

// The whole life of one rank of the built-in trainer. Returns the exit status.
int run_trainer_rank();

}  // namespace trainrun
