#include <optional>
#include <stdexcept>

#include "schedules.h"

namespace pipeline {
namespace {

// Plays the timetable with sends that block. A result is sent as soon as it exists and received when it is
// needed; only when all ranks are stuck is one receive brought forward.
class Rehearsal {
 public:
  explicit Rehearsal(const Timetable& computations)
      : computations_(computations),
        rank_of_(chunk_ranks(computations)),
        micro_batches_(count_micro_batches(computations)),
        ranks_(computations.size()),
        passes_(2 * rank_of_.size() * micro_batches_),
        result_(computations.size()) {
    for (const std::vector<Action>& actions : computations) {
      for (int at = 0; at < std::ssize(actions); ++at) {
        if (actions[at].kind != TRAINRUN_WEIGHT_BACKWARD) pass(actions[at]).position = at;
      }
    }
  }

  Timetable run() {
    while (true) {
      bool moved = false;
      for (int rank = 0; rank < std::ssize(ranks_); ++rank) moved |= advance(rank);
      if (moved) continue;
      if (const std::optional<int> sender = most_urgent_sender()) {
        deliver(*sender);
      } else {
        expect_finished();
        return std::move(result_);
      }
    }
  }

 private:
  struct Pass {
    int position = 0;  // in its rank's list
    bool has_input = false;
    bool done = false;
  };
  struct Rank {
    int next = 0;
    std::optional<Action> sending_to;  // the pass that the blocked send feeds
  };

  static bool is_forward(const Action& action) { return action.kind == TRAINRUN_FORWARD; }

  Pass& pass(const Action& action) {
    return passes_[(action.chunk * micro_batches_ + action.micro_batch) * 2 + (is_forward(action) ? 0 : 1)];
  }

  // The same pass `steps` chunks further along its direction, if the model goes that far.
  std::optional<Action> neighbour(Action action, int steps) const {
    action.chunk += is_forward(action) ? steps : -steps;
    if (action.chunk < 0 || action.chunk >= std::ssize(rank_of_)) return std::nullopt;
    return action;
  }

  // What `action` still waits for.
  std::optional<Action> obstacle(const Action& action) {
    if (action.kind == TRAINRUN_WEIGHT_BACKWARD) {
      const Action input{TRAINRUN_INPUT_BACKWARD, action.chunk, action.micro_batch};
      return pass(input).done ? std::nullopt : std::optional(input);
    }
    const Action forward{TRAINRUN_FORWARD, action.chunk, action.micro_batch};
    if (!is_forward(action) && !pass(forward).done) return forward;
    return pass(action).has_input ? std::nullopt : neighbour(action, -1);
  }

  // How many actions the receiver of this rank's send has to run before it needs it.
  int slack(int rank) {
    const Action& fed = *ranks_[rank].sending_to;
    return pass(fed).position - ranks_[rank_of_[fed.chunk]].next;
  }

  bool advance(int rank) {
    Rank& state = ranks_[rank];
    if (state.sending_to) {
      if (slack(rank) > 0 || ranks_[rank_of_[state.sending_to->chunk]].sending_to) return false;
      deliver(rank);
      return true;
    }
    if (state.next == std::ssize(computations_[rank]) || obstacle(computations_[rank][state.next]))
      return false;
    const Action& action = result_[rank].emplace_back(computations_[rank][state.next++]);
    if (action.kind == TRAINRUN_WEIGHT_BACKWARD) return true;
    pass(action).done = true;
    if (const std::optional<Action> fed = neighbour(action, 1)) {
      if (rank_of_[fed->chunk] == rank) {
        pass(*fed).has_input = true;
      } else {
        state.sending_to = fed;
      }
    }
    return true;
  }

  void deliver(int sender) {
    const Action fed = *ranks_[sender].sending_to;
    const int receiver = rank_of_[fed.chunk];
    const bool forward = is_forward(fed);
    result_[sender].push_back({forward ? TRAINRUN_SEND_FORWARD : TRAINRUN_SEND_BACKWARD,
                               neighbour(fed, -1)->chunk, fed.micro_batch, receiver});
    result_[receiver].push_back(
        {forward ? TRAINRUN_RECEIVE_FORWARD : TRAINRUN_RECEIVE_BACKWARD, fed.chunk, fed.micro_batch, sender});
    pass(fed).has_input = true;
    ranks_[sender].sending_to.reset();
  }

  std::optional<int> most_urgent_sender() {
    std::optional<int> best;
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      if (ranks_[rank].sending_to && (!best || slack(rank) < slack(*best))) best = rank;
    }
    return best;
  }

  void expect_finished() {
    std::string waits;
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      if (ranks_[rank].next == std::ssize(computations_[rank])) continue;
      const Action& stuck = computations_[rank][ranks_[rank].next];
      waits += (waits.empty() ? "rank " : "; rank ") + std::to_string(rank) + " cannot run " +
               to_string(stuck) + " before " + to_string(*obstacle(stuck));
    }
    if (!waits.empty())
      throw std::runtime_error("the schedule would deadlock: " + waits + ". Reorder those actions.");
  }

  const Timetable& computations_;
  std::vector<int> rank_of_;
  int micro_batches_;
  std::vector<Rank> ranks_;
  std::vector<Pass> passes_;
  Timetable result_;
};

}  // namespace

Timetable add_messages(const Timetable& computations) { return Rehearsal(computations).run(); }

}  // namespace pipeline
