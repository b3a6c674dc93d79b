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

// The rows are cut into as many equal stretches as there are picks. This is the row under a random point of
// one stretch. Stored runs depend on every bit of it.
std::int64_t RowSelection::candidate(std::int64_t number) const {
  const WideCount total = span_.size();
  const WideCount offset = scramble(key_ + 0x9E3779B97F4A7C15U * number) * total >> 64;
  return static_cast<std::int64_t>((number * total + offset) / picks_);
}

// Two stretches may share a row. Each is at least two rows long, so the row after that is the later one's
// own.
std::int64_t RowSelection::pick(std::int64_t number) const {
  const std::int64_t row = candidate(number);
  const bool may_be_shared = WideCount(row) * picks_ < WideCount(number) * span_.size();
  return may_be_shared && candidate(number - 1) == row ? row + 1 : row;
}

std::int64_t RowSelection::unpicked(std::int64_t index) const {
  // The picks are so even that this guess of how many come before the row is off by two at most.
  auto before = static_cast<std::int64_t>(WideCount(index) * picks_ / size_);
  const auto comes_before = [&](std::int64_t number) { return pick(number) - number <= index; };
  while (before < picks_ && comes_before(before)) ++before;
  while (before > 0 && !comes_before(before - 1)) --before;
  return index + before;
}

std::uint64_t RowSelection::fingerprint(std::uint64_t hash) const {
  return is_random() ? hash_bytes(fmt::format("{} {} {}", picks_, holds_picks_, key_), hash) : hash;
}

}  // namespace trainrun
