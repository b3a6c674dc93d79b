#pragma once

#include <memory>

#include "cli/launch/cluster.h"
#include "core/train/job_check.h"

namespace trainrun {

// Reaches the hosts of a job that has failed, and waits for those that are away. After
// `launch.rejoin_timeout` it takes them out of `job` and checks that anew, if `min_workers` allows. Otherwise
// it says what is wrong with them, and returns null.
std::unique_ptr<Cluster> reassemble(Job& job, CheckedJob& checked, bool is_resumed);

}  // namespace trainrun
