#include "core/data/row_selection.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/hash.h"
#include "core/data/sample_order.h"

namespace trainrun {
namespace {

__extension__ using WideCount = unsigned __int128;

}  // namespace

RowSelection RowSelection::drawn(std::int64_t count, std::int64_t total, std::uint64_t key) {
  RowSelection rows({0, total});
  rows.size_ = count;
  rows.picks_ = std::min(count, total - count);
  rows.holds_picks_ = rows.picks_ == count;
  rows.key_ = key;
  return rows;
}

RowSelection RowSelection::rest() const {
  RowSelection rows = *this;
  rows.size_ = span_.size() - size_;
  rows.holds_picks_ = !holds_picks_;
  return rows;
}

// Stored runs find their held-out rows by drawing them again, so these numbers must never change.
std::int64_t RowSelection::random_below(std::int64_t limit, std::int64_t stretch, Choice choice) const {
  const std::uint64_t bits = scramble(key_ + 0x9E3779B97F4A7C15U * (3 * stretch + static_cast<int>(choice)));
  return static_cast<std::int64_t>(WideCount(bits) * limit >> 64);
}

RowSelection::Border RowSelection::border_before(std::int64_t stretch) const {
  const WideCount place = WideCount(stretch) * span_.size();
  const auto row = static_cast<std::int64_t>(place / picks_);
  const auto earlier_part = static_cast<std::int64_t>(place - WideCount(row) * picks_);
  return {row, earlier_part > 0, random_below(picks_, stretch, Choice::owner) < earlier_part};
}

// The rows are cut into as many equal stretches as there are picks, each at least two rows long. A row that a
// border cuts goes to one of its two stretches, at random and in proportion to their parts of it. That
// stretch then picks it with the chance that every row is to have, and otherwise picks one of its whole rows.
std::int64_t RowSelection::pick(std::int64_t stretch) const {
  const Border start = border_before(stretch);
  const Border end = border_before(stretch + 1);
  const std::int64_t chance = random_below(span_.size(), stretch, Choice::cut_row);
  if (start.cuts_row && !start.goes_to_earlier && chance < picks_) return start.row;
  if (end.goes_to_earlier && chance >= span_.size() - picks_) return end.row;
  const std::int64_t first_whole = start.row + (start.cuts_row ? 1 : 0);
  return first_whole + random_below(end.row - first_whole, stretch, Choice::whole_row);
}

std::int64_t RowSelection::unpicked(std::int64_t index) const {
  // The picks are so even that this guess of how many come before the row is off by two at most.
  const auto guess = static_cast<std::int64_t>(WideCount(index) * picks_ / size_);
  std::int64_t before = guess;
  const auto comes_before = [&](std::int64_t number) { return pick(number) - number <= index; };
  while (before < picks_ && comes_before(before)) ++before;
  while (before > 0 && before <= guess && !comes_before(before - 1)) --before;
  return index + before;
}

std::uint64_t RowSelection::fingerprint(std::uint64_t hash) const {
  return is_random() ? hash_bytes(fmt::format("{} {} {}", picks_, holds_picks_, key_), hash) : hash;
}

}  // namespace trainrun
