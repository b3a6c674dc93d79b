#pragma once

#include <unordered_map>

#include "protocol.h"

namespace ps {

// Rows that a worker has pulled, each with the gradient that it has gathered since (the idea of HET, Miao et
// al., 2022). They leave in the order in which they came, which is also the order in which they grow stale.
class RowCache {
 public:
  RowCache(std::int64_t capacity, std::int64_t width);

  // Null if the row is not here.
  const float* find(std::int32_t id) const;
  // Does nothing if the cache is full. `update` is how many updates the row has seen.
  void insert(std::int32_t id, const float* row, std::int64_t update);
  // False if the row is not here.
  bool add_gradient(std::int32_t id, const float* gradient);
  // Drops the rows from before `update`, and more until there is `room`. Returns their gradients.
  Rows evict(std::int64_t update, std::int64_t room);

 private:
  struct Entry {
    std::int32_t id = 0;
    bool has_gradient = false;
    std::int64_t update = 0;
  };

  std::int64_t width_;
  // A ring, of which [oldest_, end_) is in use.
  std::vector<Entry> entries_;
  std::int64_t oldest_ = 0, end_ = 0;
  std::vector<float> rows_, gradients_;
  std::unordered_map<std::int32_t, std::int64_t> place_of_;
};

}  // namespace ps
