#pragma once

#include "cli/launch/cluster.h"
#include "cli/launch/output_folder.h"

namespace trainrun {

// Starts the ranks on a cluster that is ready, and watches them until none is left. If the job fails, says
// whose fault that is. Returns the exit status.
int supervise(const Job& job, Cluster& cluster, const OutputFolder& output, bool quiet);

}  // namespace trainrun
