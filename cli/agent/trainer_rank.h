#pragma once

#include <string>

namespace trainrun {

// The whole life of one rank of the built-in trainer. Returns the exit status.
int run_trainer_rank();

// Opens a device as a rank would. Returns 0, or prints why it cannot.
int try_device(const std::string& backend, int index);

}  // namespace trainrun
