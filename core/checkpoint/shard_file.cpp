#include "core/checkpoint/shard_file.h"

#include <utility>

#include "core/checkpoint/link.h"

namespace trainrun {

void ShardFile::append(std::int64_t step, std::string_view bytes) {
  if (!failure_.empty()) return;
  try {
    if (!file_) {
      const std::filesystem::path folder =
          unfinished_checkpoint(std::filesystem::absolute(run_.path()) / kCheckpointsFolder, step);
      std::filesystem::create_directories(folder);
      file_.emplace(folder / shard_file(rank_));
    }
    file_->append(bytes);
    // A checkpoint is seldom read, and would push the data out of memory.
    file_->write_behind();
  } catch (const std::runtime_error& error) {
    failure_ = error.what();
    file_.reset();
  }
}

std::string ShardFile::finish() {
  try {
    if (file_) file_->commit();
  } catch (const std::runtime_error& error) {
    failure_ = error.what();
  }
  file_.reset();
  return std::exchange(failure_, {});
}

}  // namespace trainrun
