#include "row_cache.h"

#include <algorithm>
#include <functional>

namespace ps {

RowCache::RowCache(std::int64_t capacity, std::int64_t width)
    : width_(width), entries_(capacity), rows_(capacity * width), gradients_(capacity * width) {
  place_of_.reserve(capacity);
}

const float* RowCache::find(std::int32_t id) const {
  const auto found = place_of_.find(id);
  return found == place_of_.end() ? nullptr : &rows_[found->second * width_];
}

void RowCache::insert(std::int32_t id, const float* row, std::int64_t update) {
  if (end_ - oldest_ == std::ssize(entries_)) return;
  const std::int64_t place = place_of_[id] = end_++ % std::ssize(entries_);
  entries_[place] = {id, false, update};
  std::copy_n(row, width_, &rows_[place * width_]);
  std::fill_n(&gradients_[place * width_], width_, 0.0F);
}

bool RowCache::add_gradient(std::int32_t id, const float* gradient) {
  const auto found = place_of_.find(id);
  if (found == place_of_.end()) return false;
  float* sum = &gradients_[found->second * width_];
  std::transform(sum, sum + width_, gradient, sum, std::plus());
  return entries_[found->second].has_gradient = true;
}

Rows RowCache::evict(std::int64_t update, std::int64_t room) {
  std::vector<std::pair<std::int32_t, std::int64_t>> leaving;
  for (; oldest_ < end_; ++oldest_) {
    const std::int64_t place = oldest_ % std::ssize(entries_);
    const Entry& entry = entries_[place];
    if (entry.update >= update && std::ssize(entries_) - (end_ - oldest_) >= room) break;
    if (entry.has_gradient) leaving.emplace_back(entry.id, place);
    place_of_.erase(entry.id);
  }
  std::ranges::sort(leaving);
  Rows gradients;
  for (const auto& [id, place] : leaving) gradients.append(id, &gradients_[place * width_], width_);
  return gradients;
}

}  // namespace ps
