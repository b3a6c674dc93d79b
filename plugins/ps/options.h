#pragma once

#include <trainrun/plugin_serving.hpp>

namespace ps {

using namespace trainrun::plugin;

struct Options {
  bool synchronous = true;
  std::int64_t staleness = 0;  // kUnbounded for asp
  std::int64_t push_every = 1;
  bool dense_on_servers = true;
  double cache = 0;
  std::int64_t cache_staleness = 0;

  static constexpr std::int64_t kUnbounded = INT64_MAX;

  std::int64_t updates_in(std::int64_t batches) const { return (batches + push_every - 1) / push_every; }
  bool serves(const Parameter& parameter) const {
    return parameter.is_sparse || (dense_on_servers && parameter.trainable);
  }
};

}  // namespace ps
