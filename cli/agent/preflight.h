#pragma once

#include "cli/agent/protocol.h"
#include "cli/system/process.h"

namespace trainrun {

// Enters the ranks' working directory and adds to `answer` all that would stop them on this host. Returns
// their environment.
Environment prepare_host(const Prepare& request, Prepared& answer);

// Stands for the names and contents of what a file, a folder or a pattern holds. Large files are sampled.
std::uint64_t fingerprint(const std::filesystem::path& input);

}  // namespace trainrun
