#pragma once

#include <string>

namespace trainrun {

// What the processes that a cluster manager starts have in common: TRAINRUN_SECRET or, without it, the
// content of a private file in the home folder that the first use makes.
std::string job_secret();

}  // namespace trainrun
