#include "cli/launch/replicas.h"

#include "core/train/job_check.h"

namespace trainrun {

Replicas::Replicas(const Job& job)
    : are_asynchronous_(job.trains() && is_asynchronous(job.config, job.topology)),
      size_(are_asynchronous_ ? workers_in_a_step(job.config, job.topology) : job.topology.workers()),
      tracks_best_(are_asynchronous_ &&
                   (job.config["train"]["early_stop"].present() || job.checkpoint.keep_best)) {}

int Replicas::replacements_of(const PlacedRank& place) const {
  constexpr int kReplacements = 3;
  if (!are_asynchronous_ || place.is_server) return 0;
  // A new first replica would not know the best evaluation or have its weights, which only a checkpoint
  // brings back. One of several workers may also have been in the middle of agreeing on a save.
  return is_dispensable(place) || (size_ == 1 && !tracks_best_) ? kReplacements : 0;
}

void Replicas::note_join(const PlacedRank& place) {
  if (restarts_with_peers(place)) joined_.insert(place.number);
}

bool Replicas::note_end(int rank) {
  outdated_.erase(rank);
  if (joined_.erase(rank) == 0) return false;
  for (int peer = first_rank_of(rank); peer < first_rank_of(rank) + size_; ++peer) {
    if (joined_.erase(peer) > 0) outdated_.insert(peer);
  }
  return true;
}

}  // namespace trainrun
