#include "cli/launch/checkpoint_copy.h"

#include <algorithm>
#include <utility>

#include "cli/runs/recorded_metrics.h"
#include "cli/system/console.h"
#include "cli/system/files.h"
#include "core/base/hash.h"

namespace trainrun {

namespace fs = std::filesystem;

const Host* CheckpointCopy::keeper_among(const Hosts& hosts) {
  const auto remote = std::ranges::find(hosts, Host::Kind::kSsh, &Host::kind);
  return remote != hosts.end() && std::ranges::count(hosts, Host::Kind::kLocal, &Host::kind) > 0 ? &*remote
                                                                                                 : nullptr;
}

std::string name_among_runs(const fs::path& run) {
  const fs::path whole = fs::canonical(run);
  return fmt::format("{}-{:08x}", whole.filename().string(),
                     hash_bytes(describe_this_machine().hostname + whole.string()) >> 32);
}

std::string CheckpointCopy::folder_on(const Host& host, const fs::path& run) {
  return host.cache_dir + "/copies/" + name_among_runs(run);
}

void CheckpointCopy::begin(const fs::path& checkpoint, const Manifest& manifest) {
  if (host_ == nullptr || !files_.empty()) return;
  run_ = checkpoint.parent_path().parent_path();
  // If a file cannot be opened, none is sent, since a part of a copy would replace a whole one.
  std::list<InputFile> files;
  for (const fs::path& source : {run_ / "job.yml", run_ / kMetricsFile, checkpoint}) {
    for (const fs::path& file : files_named_by(source)) files.emplace_back(file);
  }
  std::set<std::string> frozen;
  unchanged_.clear();
  for (const SavedShard& shard : manifest.frozen_shards) {
    const fs::path file = checkpoint.parent_path() / kFrozenFolder / shard.file;
    const std::string name = file.lexically_relative(run_);
    frozen.insert(name);
    if (frozen_.contains(name)) {
      unchanged_.insert(name);
    } else {
      files.emplace_back(file);
    }
  }
  files_ = std::move(files);
  frozen_ = std::move(frozen);
}

void CheckpointCopy::hear_failure(const std::string& host, const std::string& reason) {
  console::warning(fmt::format("{}: cannot keep a copy of the checkpoint: {}", host, reason));
  // The host may now lack them, so the next copy brings them again.
  frozen_.clear();
}

bool CheckpointCopy::send_some() {
  constexpr int kBlocksInATurn = 16;
  for (int block = 0; block < kBlocksInATurn; ++block) {
    if (files_.empty() || host_->channel->unsent_bytes() > 0) return false;
    const InputFile& file = files_.front();
    const CopyPart part{file.path().lexically_relative(run_), read_block(file, offset_)};
    host_->channel->send(pack(part));
    offset_ += part.bytes.size();
    if (offset_ < file.size()) continue;
    files_.pop_front();
    offset_ = 0;
    if (!files_.empty()) continue;
    for (const std::string& name : unchanged_)
      host_->channel->send(pack(CopyPart{.name = name, .is_unchanged = true}));
    host_->channel->send(pack(CopyPart{}));
  }
  return true;
}

}  // namespace trainrun
