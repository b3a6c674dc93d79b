#pragma once

#include <set>

#include "cli/ssh/target.h"

namespace trainrun {

// The keys that ssh is sure to accept from the host, each as "TYPE BASE64". Patterns are left for ssh to
// judge, and so is every key if a file revokes one or names a certificate authority.
std::set<std::string> plainly_known_keys(const SshTarget& target);

}  // namespace trainrun
