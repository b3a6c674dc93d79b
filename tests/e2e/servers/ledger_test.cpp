#include <gtest/gtest.h>

#include <map>
#include <random>

// A plugin exports nothing but its description.
#include "plugins/ps/ledger.cpp"  // NOLINT(bugprone-suspicious-include)

namespace ps {
namespace {

// Workers of very unequal speeds, which now and then die; only some come back.
TEST(Ledger, EveryBatchCountsOnceAndWithinTheBoundWhateverTheWorkersDo) {
  for (int seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    const Ledger::Terms terms{1 + below(5), below(60), 1 + below(3), seed % 3 == 0 ? INT64_MAX : below(4),
                              below(2) == 0};
    Ledger ledger(terms);
    Clock::time_point now;
    std::map<int, std::pair<Ledger::Loan, Clock::time_point>> at_work;
    std::vector<int> uses(terms.batches, 0);
    std::int64_t tickets = 0;
    std::int64_t updates = 0;
    std::int64_t lent = 0;
    for (int worker = 0; worker < terms.workers; ++worker) ledger.ask(worker, ++tickets, now);

    for (bool over = false; !over; now += 20ms) {
      ASSERT_LT(now, Clock::time_point(1h)) << "seed " << seed;
      while (std::optional<Ledger::Loan> loan = ledger.lend(now)) {
        over |= loan->batches.empty();
        lent += std::ssize(loan->batches);
        loan->update = updates;
        at_work[loan->worker] = {*loan, now + below(below(8) == 0 ? 900 : 30) * 1ms};
      }
      for (int worker = 0; worker < terms.workers && !over; ++worker) {
        if (!at_work.contains(worker) || at_work[worker].second > now) continue;
        const Ledger::Loan loan = at_work.extract(worker).mapped().first;
        const bool dies = below(15) == 0;
        if (!dies && ledger.settle(worker, loan.ticket, now)) {
          ASSERT_LE(updates++ - loan.update, terms.staleness) << "seed " << seed;
          for (const std::int32_t batch : loan.batches) ++uses.at(batch - 1);
        }
        if (!dies || worker == 0 || below(2) == 0) ledger.ask(worker, ++tickets, now);
      }
    }
    EXPECT_EQ(uses, std::vector(terms.batches, 1)) << "seed " << seed;
    EXPECT_EQ(ledger.repeats(), lent - terms.batches) << "seed " << seed;
  }
}

}  // namespace
}  // namespace ps
