#pragma once

#include <memory>
#include <vector>

#include "core/comm/transport.h"

namespace trainrun::comm {

// How the members of a group are spread over nodes. The first member on a node is its leader.
struct Placement {
  // Each node's members, in order; the nodes are in the order of their leaders.
  std::vector<std::vector<int>> nodes;
  std::vector<int> node_of_member;
  std::vector<int> place_in_node;

  // From any numbering of the nodes.
  explicit Placement(const std::vector<int>& node_id_of_member);
  std::vector<int> leaders() const;
};

// Collectives in which only the leaders use the network, so that a node sends its data once however many
// members it has. `between_nodes` is null unless `self` is a leader.
std::unique_ptr<Collectives> make_tiered_collectives(Placement placement, int self,
                                                     std::unique_ptr<Collectives> within_node,
                                                     std::unique_ptr<Collectives> between_nodes);

}  // namespace trainrun::comm
