#pragma once

#include "cli/ssh/target.h"

namespace trainrun {

// Whether a login with libssh obeys all of these settings. It is false if one of them is unknown.
bool libssh_honours(const SshSettings& settings);

}  // namespace trainrun
