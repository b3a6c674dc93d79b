#pragma once

#include <optional>

#include "client.h"
#include "row_cache.h"

namespace ps {

// A worker's view of one sparse table on the servers.
class Table {
 public:
  // `shape` is the whole table's.
  Table(Client& client, const Options& options, int parameter, const std::vector<std::int64_t>& shape);

  // Brings the rows that the host needs to the device.
  void fetch(Context& context);
  // Asks for the next step's rows, as they are after the updates that the client knows of.
  void prefetch(Context& context);
  // Adds the step's gradient to what is to be pushed.
  void gather_gradient(Context& context);
  // `last` empties the cache too.
  void push(Context& context, bool last);

 private:
  struct Pull {
    std::vector<std::int32_t> ids;
    std::int64_t update = 0;
    std::vector<std::int64_t> tickets;  // by server
  };

  Pull start_pull(Serving& serving, std::vector<std::int32_t> ids, int purpose);
  // Copies those of its rows that are among `wanted` to their places in `window_`, and into the cache if
  // `keeps`.
  void finish_pull(Serving& serving, const Pull& pull, Ids wanted, bool keeps);
  std::vector<std::int32_t> uncached(Ids ids) const;
  void fetch_for_training(Serving& serving, Ids ids);
  std::int64_t oldest_allowed(std::int64_t updates) const;

  Client& client_;
  const Options& options_;
  int parameter_;
  std::int64_t width_;
  std::optional<RowCache> cache_;
  std::optional<Pull> prefetched_;
  // How many rows the last step found missing from the cache.
  std::int64_t misses_ = 0;
  std::vector<float> window_;
  Rows unpushed_;
};

}  // namespace ps
