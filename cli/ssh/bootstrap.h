#pragma once

#include "cli/launch/host.h"
#include "cli/launch/shipment.h"

namespace trainrun {

// Logs in to the host, puts `program` in its cache unless it is there, and starts its agent.
void start_remote_agent(Host& host, const LaunchSettings& settings, const Bundle& program);

}  // namespace trainrun
