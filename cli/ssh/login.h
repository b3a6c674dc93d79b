#pragma once

#include <memory>

#include "cli/job.h"

struct ssh_session_struct;

namespace trainrun {

// A libssh session, which only one thread at a time may use.
using SshSession = std::shared_ptr<ssh_session_struct>;

// Connects, checks the host's key and logs in with a key.
SshSession log_in(const TopologyNode& node, const LaunchSettings& settings);

}  // namespace trainrun
