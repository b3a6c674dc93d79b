#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <vector>

namespace ps {

using Clock = std::chrono::steady_clock;

// Lends the batches of an asynchronous job to workers, so that each enters exactly one update and no update
// is staler than the bound. A loan that keeps others waiting for too long is called in, and its late result
// is dropped. So a dead worker needs no detecting: it is only the slowest.
class Ledger {
 public:
  struct Terms {
    int workers = 0;
    std::int64_t batches = 0;
    std::int64_t batches_a_loan = 1;
    // The most updates that may come between a loan and its own.
    std::int64_t staleness = 0;
    // Whether to set aside each worker's next batch, so that it can prefetch for it.
    bool foretells = false;
    // The first so many batches are finished already.
    std::int64_t finished = 0;
  };
  struct Loan {
    int worker = 0;
    std::int64_t ticket = 0;
    // None when all batches are finished.
    std::vector<std::int32_t> batches;
    std::int32_t next = 0;
    std::int64_t update = 0;
    Clock::time_point start;
    // Once it is settled.
    std::int64_t staleness = 0;
  };

  explicit Ledger(const Terms& terms) : terms_(terms), accounts_(terms.workers) {}

  void ask(int worker, std::int64_t ticket, Clock::time_point now);
  bool has_waiters() const { return !waiting_.empty(); }
  // For the worker that has waited longest, if it can have one now.
  std::optional<Loan> lend(Clock::time_point now);
  // The loan, if its result counts as the next update.
  std::optional<Loan> settle(int worker, std::int64_t ticket, Clock::time_point now);

  std::int64_t finished() const { return finished_; }
  // Batches that were lent again.
  std::int64_t repeats() const { return repeats_; }

 private:
  struct Account {
    Loan loan;
    bool is_open = false;
    std::int32_t set_aside = 0;
  };

  Account* oldest_open();
  bool may_lend();
  void call_in(Account& account);
  std::int32_t take_batch();

  Terms terms_;
  std::vector<Account> accounts_;
  std::deque<Loan> waiting_;
  std::set<std::int32_t> returned_;
  std::int32_t last_fresh_ = static_cast<std::int32_t>(terms_.finished);
  std::int64_t updates_ = 0;
  std::int64_t finished_ = terms_.finished;
  std::int64_t repeats_ = 0;
  // How long each worker's last loan took.
  std::vector<std::optional<Clock::duration>> paces_{accounts_.size()};
};

}  // namespace ps
