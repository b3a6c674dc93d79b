#pragma once

#include <string>
#include <vector>

#include "core/job/config.h"

namespace trainrun {

struct TopologyNode {
  std::string host = "localhost";
  int workers = 1;
  int servers = 0;
  // The share of each batch that one of this node's workers takes, relative to the other workers'.
  double batch_share = 1;
};

// The job's machines. The chief comes first, and workers are numbered node by node.
struct Topology {
  std::vector<TopologyNode> nodes;

  int workers() const;
  int servers() const;
  std::vector<int> node_of_rank() const;
};

// Reads the job's `nodes`.
Topology read_topology(const Config& nodes);

}  // namespace trainrun
