#pragma once

#include "cli/agent/protocol.h"
#include "cli/system/process.h"

namespace trainrun {

// Runs this node's ranks and relays what they say, until they and all their descendants have ended. Ends them
// if the launcher asks for that, or is lost. Returns whether all succeeded.
bool run_ranks(const Start& start, const Environment& environment, Channel& launcher);

}  // namespace trainrun
