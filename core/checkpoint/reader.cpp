#include "core/checkpoint/reader.h"

#include <algorithm>
#include <cstring>

#include "core/base/file.h"
#include "core/checkpoint/checksum.h"
#include "core/graph/parameter.h"

namespace trainrun {
namespace {

template <typename Read>
auto as_damage(const Read& read) {
  try {
    return read();
  } catch (const InputError& error) {
    throw DamageError("{}", error.what());
  }
}

}  // namespace

CheckpointReader::CheckpointReader(std::filesystem::path folder) : folder_(std::move(folder)) {
  constexpr std::size_t kMaxManifestBytes = 1 << 30;
  const std::filesystem::path file = folder_ / kManifestFile;
  manifest_ = Manifest::from_json(as_damage([&] { return read_file(file, kMaxManifestBytes); }), file);
  index_pieces();
}

const SavedShard& CheckpointReader::shard_at(std::size_t shard) const {
  const std::size_t own = manifest_.shards.size();
  return shard < own ? manifest_.shards[shard] : manifest_.frozen_shards[shard - own];
}

std::filesystem::path CheckpointReader::path_of(std::size_t shard) const {
  if (shard < manifest_.shards.size()) return folder_ / shard_at(shard).file;
  return std::filesystem::weakly_canonical(folder_ / "..") / kFrozenFolder / shard_at(shard).file;
}

void CheckpointReader::index_pieces() {
  pieces_.clear();
  located_.clear();
  files_.resize(manifest_.shards.size() + manifest_.frozen_shards.size());
  for (std::size_t shard = 0; shard < files_.size(); ++shard) {
    const std::vector<SavedPiece>& pieces = shard_at(shard).pieces;
    for (std::size_t piece = 0; piece < pieces.size(); ++piece)
      pieces_[pieces[piece].tensor].emplace_back(shard, piece);
  }
}

void CheckpointReader::verify_shard(std::size_t shard) const {
  const SavedShard& saved = shard_at(shard);
  as_damage([&] {
    const InputFile file(path_of(shard));
    if (file.size() != saved.bytes)
      throw InputError("{} has {} bytes of {}", file.path().string(), file.size(), saved.bytes);
    std::string block(1 << 20, 0);
    Checksum checksum;
    for (std::size_t at = 0; at < file.size(); at += block.size()) {
      const std::size_t length = std::min(block.size(), file.size() - at);
      file.read_at(at, length, block.data());
      checksum.add({block.data(), length});
    }
    if (checksum.text() != saved.checksum)
      throw InputError("{} does not match its checksum", file.path().string());
  });
}

void CheckpointReader::verify() const {
  for (std::size_t shard = 0; shard < manifest_.shards.size(); ++shard) verify_shard(shard);
}

void CheckpointReader::verify_frozen() const {
  try {
    for (std::size_t shard = manifest_.shards.size(); shard < files_.size(); ++shard) verify_shard(shard);
  } catch (const DamageError& damage) {
    throw DamageError("{} needs the run's frozen weights, in the folder '{}' beside it: {}", folder_.string(),
                      kFrozenFolder, damage.what());
  }
}

void CheckpointReader::forget_frozen() {
  manifest_.frozen_shards.clear();
  index_pieces();
}

void CheckpointReader::open_shard(std::size_t shard) {
  if (!files_[shard])
    files_[shard] = as_damage([&] { return std::make_unique<SafetensorsReader>(path_of(shard)); });
}

void CheckpointReader::hold_open() {
  for (std::size_t shard = 0; shard < files_.size(); ++shard) open_shard(shard);
}

DType CheckpointReader::type_of(const std::string& tensor) const {
  if (!tensor.starts_with(kWeightPrefix)) return DType::f32;
  const auto found = manifest_.frozen_types.find(tensor.substr(std::strlen(kWeightPrefix)));
  return found == manifest_.frozen_types.end() ? DType::f32 : found->second;
}

const Shape* CheckpointReader::shape_of(const std::string& tensor) const {
  const auto found = pieces_.find(tensor);
  if (found == pieces_.end()) return nullptr;
  const auto [shard, piece] = found->second.front();
  return &shard_at(shard).pieces[piece].shape;
}

std::vector<std::string> CheckpointReader::names() const {
  std::vector<std::string> all;
  all.reserve(pieces_.size());
  for (const auto& entry : pieces_) all.push_back(entry.first);
  return all;
}

void CheckpointReader::locate(const std::string& tensor) {
  if (!pieces_.contains(tensor)) {
    // A strategy that takes a weight's update over leaves the optimiser without state for it.
    const bool is_state = std::ranges::any_of(kOptimizerPrefixes,
                                              [&](const char* prefix) { return tensor.starts_with(prefix); });
    throw DamageError("{} has no tensor '{}'{}", folder_.string(), tensor,
                      is_state
                          ? ". Resume with the run's own optimiser and strategy, or start a new run with "
                            "'model.weights' set to this checkpoint."
                          : "");
  }
  located_.clear();
  stretches_.clear();
  for (const auto& place : pieces_.at(tensor)) {
    const std::size_t shard = place.first;
    const SavedPiece& piece = shard_at(shard).pieces[place.second];
    open_shard(shard);
    const Shape* stored = files_[shard]->shape_of(tensor);
    if (stored == nullptr || *stored != Shape{piece.elements.size()}) {
      throw DamageError("{} lacks its piece of '{}'", files_[shard]->path().string(), tensor);
    }
    for_each_run({.boxes = piece.boxes}, piece.shape, piece.elements, [&](Range local, std::int64_t global) {
      stretches_.push_back({{global, global + local.size()}, shard, local.begin - piece.elements.begin});
    });
  }
  std::ranges::sort(stretches_, {}, [](const Stretch& stretch) { return stretch.elements.end; });
  located_ = tensor;
}

void CheckpointReader::read(const std::string& tensor, std::span<const Range> runs, float* target) {
  if (tensor != located_ || tensor.empty()) locate(tensor);
  for (const Range& run : runs) {
    for (std::int64_t at = run.begin; at < run.end;) {
      const auto stretch =
          std::ranges::upper_bound(stretches_, at, {}, [](const Stretch& each) { return each.elements.end; });
      if (stretch == stretches_.end() || stretch->elements.begin > at) {
        throw DamageError("{} lacks element {} of '{}'", folder_.string(), at, tensor);
      }
      const std::int64_t count = std::min(run.end, stretch->elements.end) - at;
      const std::int64_t first = stretch->first_in_shard + at - stretch->elements.begin;
      files_[stretch->shard]->read(tensor, {first, first + count}, target);
      target += count;
      at += count;
    }
  }
}

}  // namespace trainrun
