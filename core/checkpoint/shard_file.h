#pragma once

#include <optional>

#include "core/io/atomic_file.h"
#include "core/io/held_folder.h"

namespace trainrun {

// One rank's shards as they are written, on the launching machine. A failure ends only the shard at hand.
class ShardFile {
 public:
  ShardFile(const HeldFolder& run, int rank) : run_(run), rank_(rank) {}

  void append(std::int64_t step, std::string_view bytes);
  // Returns why the shard is not on disk, or nothing if it is.
  std::string finish();

 private:
  const HeldFolder& run_;
  int rank_;
  std::optional<AtomicFile> file_;
  std::string failure_;
};

}  // namespace trainrun
