#include "schedules.h"

#include <algorithm>

namespace pipeline {
namespace {

// Micro-batches go through a rank's chunks a group at a time. The last group takes the remainder, since one
// smaller than the pipeline would leave its ranks waiting for each other.
std::vector<Action> in_groups(int kind, int rank, int ranks, int chunks_per_rank, int micro_batches) {
  std::vector<Action> passes;
  for (int first = 0; first < micro_batches;) {
    const int last = micro_batches - first < 2 * ranks ? micro_batches : first + ranks;
    for (int turn = 0; turn < chunks_per_rank; ++turn) {
      const int chunk = (kind == TRAINRUN_FORWARD ? turn : chunks_per_rank - 1 - turn) * ranks + rank;
      for (int micro_batch = first; micro_batch < last; ++micro_batch)
        passes.push_back({kind, chunk, micro_batch});
    }
    first = last;
  }
  return passes;
}

// How many forward passes run before the rank starts to alternate.
int warm_up(const std::string& name, int rank, int ranks, int chunks_per_rank, int micro_batches) {
  const int ranks_after = ranks - 1 - rank;
  if (name == "gpipe") return micro_batches;
  if (chunks_per_rank == 1) return ranks_after;
  return 2 * ranks_after + (chunks_per_rank - 1) * (ranks + micro_batches % ranks);
}

// ZB-H1 (Qi et al., 2024): rank r puts off r weight passes, and runs them where 1F1B would be idle.
std::vector<Action> put_off_weights(const std::vector<Action>& actions, int rank) {
  std::vector<Action> result;
  int next = 0;
  for (const Action& action : actions) {
    if (action.kind == TRAINRUN_FORWARD) {
      result.push_back(action);
      continue;
    }
    result.push_back({TRAINRUN_INPUT_BACKWARD, rank, action.micro_batch});
    if (action.micro_batch >= rank) result.push_back({TRAINRUN_WEIGHT_BACKWARD, rank, next++});
  }
  while (next < std::ssize(actions) / 2) result.push_back({TRAINRUN_WEIGHT_BACKWARD, rank, next++});
  return result;
}

}  // namespace

std::string to_string(const Action& action) {
  return std::to_string(action.chunk) + "FBIW"[action.kind] + std::to_string(action.micro_batch);
}

Timetable built_in(const std::string& name, int ranks, int chunks_per_rank, int micro_batches) {
  Timetable timetable(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const std::vector<Action> forward =
        in_groups(TRAINRUN_FORWARD, rank, ranks, chunks_per_rank, micro_batches);
    const std::vector<Action> backward =
        in_groups(TRAINRUN_BACKWARD, rank, ranks, chunks_per_rank, micro_batches);
    const auto count = static_cast<int>(forward.size());
    const int lead = std::min(warm_up(name, rank, ranks, chunks_per_rank, micro_batches), count);
    for (int at = 0; at < count + lead; ++at) {
      if (at < count) timetable[rank].push_back(forward[at]);
      if (at >= lead) timetable[rank].push_back(backward[at - lead]);
    }
    if (name == "zero_bubble") timetable[rank] = put_off_weights(timetable[rank], rank);
  }
  return timetable;
}

int count_micro_batches(const Timetable& timetable) {
  int count = 0;
  for (const std::vector<Action>& actions : timetable) {
    for (const Action& action : actions) count = std::max(count, action.micro_batch + 1);
  }
  return count;
}

std::vector<int> chunk_ranks(const Timetable& timetable) {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(timetable); ++rank) {
    for (const Action& action : timetable[rank]) {
      if (action.chunk >= std::ssize(ranks)) ranks.resize(action.chunk + 1);
      ranks[action.chunk] = rank;
    }
  }
  return ranks;
}

}  // namespace pipeline
