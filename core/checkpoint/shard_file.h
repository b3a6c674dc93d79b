#pragma once

#include <optional>

#include "core/io/atomic_file.h"

namespace trainrun {

// One rank's shards as they are written, on the launching machine. A failure ends only the shard at hand.
class ShardFile {
 public:
  // `folder` is that of all checkpoints.
  ShardFile(std::filesystem::path folder, int rank) : folder_(std::move(folder)), rank_(rank) {}

  void append(std::int64_t step, std::string_view bytes);
  // Returns why the shard is not on disk, or nothing if it is.
  std::string finish();

 private:
  std::filesystem::path folder_;
  int rank_;
  std::optional<AtomicFile> file_;
  std::string failure_;
};

}  // namespace trainrun
