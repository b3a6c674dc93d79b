#pragma once

#include "core/base/file_descriptor.h"

namespace trainrun {

struct PortRange {
  // Below the ports that the system hands to outgoing connections.
  int first = 20000;
  int last = 32767;
};

// A free TCP port that no other trainrun job takes while this object lives.
struct ReservedPort {
  int port = 0;
  FileDescriptor claim;
};
ReservedPort reserve_port(const PortRange& range);

}  // namespace trainrun
