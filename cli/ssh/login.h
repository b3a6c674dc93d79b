#pragma once

#include <memory>

#include "cli/ssh/target.h"

struct ssh_session_struct;

namespace trainrun {

// A libssh session, which only one thread at a time may use.
using SshSession = std::shared_ptr<ssh_session_struct>;

// Logs in with libssh, where ssh would do so too. Returns null if only ssh can tell, and throws if the host
// has used up the time for a login.
SshSession try_to_log_in(const SshTarget& target);

}  // namespace trainrun
