#pragma once

#include <filesystem>
#include <memory>

#include "core/checkpoint/reader.h"
#include "core/checkpoint/settings.h"

namespace trainrun {

// The checkpoints/ of a run, in which each step-N is either whole or damaged since.
class CheckpointFolder {
 public:
  explicit CheckpointFolder(const std::filesystem::path& run)
      : path_(std::filesystem::absolute(run) / "checkpoints") {}

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path of_step(std::int64_t step) const { return path_ / fmt::format("step-{}", step); }
  // Newest first.
  std::vector<std::int64_t> steps() const;
  bool holds_any() const { return !steps().empty(); }

  // The newest checkpoint that is whole, after announcing each damaged one. Null if there never was one, and
  // an error if none is whole. Changes nothing.
  std::unique_ptr<CheckpointReader> open_newest() const;
  // Removes what was left unfinished, and sets aside the damaged checkpoints after `step`.
  void tidy(std::int64_t step) const;
  // Makes a checkpoint of the shards that have gathered, and then removes those that are no longer wanted.
  void publish(const Manifest& manifest, const CheckpointSettings& settings) const;
  void remove_all() const;

  // Refuses a disk without room for one checkpoint of this size, and warns of one without room for all.
  void check_space(std::uint64_t bytes, const CheckpointSettings& settings) const;

 private:
  void remove(std::int64_t step) const;

  std::filesystem::path path_;
};

}  // namespace trainrun
