#pragma once

#include <set>

#include "cli/hosts/job.h"
#include "cli/launch/placement.h"

namespace trainrun {

// Says which workers a job can do without. The workers of an asynchronous job form replicas, each of which
// takes its steps together. The first replica evaluates and saves, and any other may come and go.
class Replicas {
 public:
  explicit Replicas(const Job& job);

  bool are_asynchronous() const { return are_asynchronous_; }
  // The workers in each. A synchronous job counts as one replica.
  int size() const { return size_; }
  int first_rank_of(int rank) const { return rank / size_ * size_; }

  bool is_dispensable(const PlacedRank& place) const { return !place.is_server && place.number >= size_; }
  // Whether it is started again whenever another worker of its replica is.
  bool restarts_with_peers(const PlacedRank& place) const { return size_ > 1 && is_dispensable(place); }
  // How often the rank is started again after a signal kills it.
  int replacements_of(const PlacedRank& place) const;

  void note_join(const PlacedRank& place);
  // Whether the rank's process belongs to a replica that has lost another, and so is about to be killed.
  bool is_outdated(int rank) const { return outdated_.contains(rank); }
  // The rank's process has ended. Returns whether that breaks up its replica, whose other processes are then
  // outdated.
  bool note_end(int rank);

 private:
  bool are_asynchronous_;
  int size_;
  bool tracks_best_;
  // Only of the ranks that restart with their peers. A process that has yet to join has met none of them.
  std::set<int> joined_, outdated_;
};

}  // namespace trainrun
