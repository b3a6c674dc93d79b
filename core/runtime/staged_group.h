#pragma once

#include <memory>

#include "kernels/accelerator.h"

namespace trainrun {

// The members of a group as a table with a row for each node. A row has the device's own collectives. A
// column has ours, which are encrypted, and work on host memory.
struct GroupTable {
  Communicator& row;
  Communicator& column;
  // All members, on host memory.
  Communicator& all;
};

// Collectives on device memory that cross between nodes through pinned memory. Each member carries only the
// parts of its own column across, so the members of a node share the copying and the encryption.
std::unique_ptr<Communicator> make_staged_group(Device& device, const GroupTable& table);

}  // namespace trainrun
