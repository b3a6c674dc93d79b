#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "core/checkpoint/manifest.h"
#include "core/io/safetensors.h"

namespace trainrun {

// A checkpoint's logical tensors, whatever layout wrote them.
class CheckpointReader {
 public:
  // Reads the manifest. Every fault in the checkpoint is a DamageError.
  explicit CheckpointReader(std::filesystem::path folder);

  const Manifest& manifest() const { return manifest_; }
  // Reads every shard, and compares it with its size and checksum.
  void verify() const;
  // The same for the run's frozen weights, which lie beside the checkpoint.
  void verify_frozen() const;
  // From now on, the checkpoint counts as one whose frozen weights were never saved.
  void forget_frozen();
  // Opens every shard now, so that reading goes on if the checkpoint is removed.
  void hold_open();
  // Null if there is no such tensor.
  const Shape* shape_of(const std::string& tensor) const;
  std::vector<std::string> names() const;
  // The type in which it was saved.
  DType type_of(const std::string& tensor) const;
  // The `runs` of a tensor's row-major elements, one after another. It is quickest a tensor at a time.
  void read(const std::string& tensor, std::span<const Range> runs, float* target);

 private:
  struct Stretch {
    Range elements;
    std::size_t shard;
    std::int64_t first_in_shard;
  };

  // The shards are numbered through, and those of the frozen weights come last.
  const SavedShard& shard_at(std::size_t shard) const;
  std::filesystem::path path_of(std::size_t shard) const;
  void index_pieces();
  void verify_shard(std::size_t shard) const;
  void open_shard(std::size_t shard);
  void locate(const std::string& tensor);

  std::filesystem::path folder_;
  Manifest manifest_;
  // By tensor: the shard, and the piece in it.
  std::map<std::string, std::vector<std::pair<std::size_t, std::size_t>>> pieces_;
  std::vector<std::unique_ptr<SafetensorsReader>> files_;
  std::string located_;
  std::vector<Stretch> stretches_;
};

}  // namespace trainrun
