#include "cli/launch/checkpoint_keeper.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "cli/launch/replicas.h"
#include "cli/runs/recorded_metrics.h"
#include "cli/system/console.h"
#include "cli/system/files.h"
#include "core/checkpoint/link.h"
#include "core/io/atomic_file.h"

namespace trainrun {

namespace fs = std::filesystem;

// No checkpoint comes after it, so none is set aside.
constexpr std::int64_t kEndOfAllSteps = std::numeric_limits<std::int64_t>::max();

CheckpointKeeper::CheckpointKeeper(const Job& job, Hosts& hosts, const std::vector<PlacedRank>& ranks,
                                   const Attempt& attempt)
    : job_(job),
      hosts_(hosts),
      ranks_(ranks),
      output_(attempt.output),
      resumed_(attempt.resumed.get()),
      files_(attempt.files),
      copy_(hosts),
      are_asynchronous_(Replicas(job).are_asynchronous()),
      saving_workers_(Replicas(job).size()) {
  if (resumed_ != nullptr) {
    saved_step_ = resumed_->manifest().step;
    frozen_shards_ = resumed_->manifest().frozen_shards;
    if (are_asynchronous_) resumed_->hold_open();
  }
  output_.checkpoints().tidy(output_.holds_other_run() ? kEndOfAllSteps : saved_step_);
}

CheckpointKeeper::~CheckpointKeeper() {
  relayed_.clear();
  try {
    output_.checkpoints().tidy(kEndOfAllSteps);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a folder that is gone needs no tidying.
  }
}

CheckpointAssignment CheckpointKeeper::assignment(int rank) const {
  const bool is_here = hosts_[ranks_[rank].host].kind == Host::Kind::kLocal;
  CheckpointAssignment result{is_here ? fs::absolute(output_.path()).string() : ""};
  if (resumed_ == nullptr) return result;
  const Manifest& whole = resumed_->manifest();
  Manifest manifest{whole.step, whole.eval_losses, whole.best, whole.layout};
  manifest.best_weights = whole.best_weights;
  manifest.evaluation_checksum = whole.evaluation_checksum;
  manifest.evaluation_changes = whole.evaluation_changes;
  manifest.frozen_types = whole.frozen_types;
  manifest.base_checksum = whole.base_checksum;
  manifest.notes = whole.notes;
  for (const SavedShard& shard : whole.frozen_shards) manifest.frozen_shards.push_back({shard.file});
  // The launcher cannot tell whether a program still trains the same model.
  if (!job_.command.empty()) manifest.identity = whole.identity;
  if (rank < std::ssize(whole.shards)) manifest.shards = {whole.shards[rank]};
  result.resumed_manifest = manifest.to_json();
  // An asynchronous worker may start after newer checkpoints have replaced this one, which stays open here.
  const bool may_start_late = are_asynchronous_ && !ranks_[rank].is_server;
  if (is_here && !may_start_late) result.resumed_folder = output_.checkpoints().of_step(manifest.step);
  return result;
}

void CheckpointKeeper::note_join(int rank) {
  if (rank >= saving_workers_) return;
  relayed_.erase(rank);
  // A server that waits for the end of such a save may be serving nobody meanwhile.
  for (const auto& [step, gathering] : std::exchange(gathering_, {})) {
    for (const auto& [sender, part] : gathering.parts) tell(sender, conclusion());
  }
  if (answers_awaited_ > 0) {
    tell(rank, pack(Hold{}));
  } else if (awaits_save_ || stopping_) {
    ask_for_step();
  }
}

bool CheckpointKeeper::handle(int rank, const Frame& frame) {
  if (frame.type == Held::kType) {
    hear_step(unpack<Held>(frame).step);
  } else if (frame.type == ShardPart::kType) {
    const ShardPart part = unpack<ShardPart>(frame);
    relayed_.try_emplace(rank, output_.held(), rank).first->second.append(part.step, part.kind, part.bytes);
  } else if (frame.type == ShardDone::kType) {
    gather(rank, unpack<ShardDone>(frame));
  } else if (frame.type == StateRequest::kType && resumed_ != nullptr) {
    serve(rank, unpack<StateRequest>(frame));
  } else {
    return false;
  }
  return true;
}

void CheckpointKeeper::begin() {
  begun_ = job_.checkpoint.enabled;
  set_timer();
}

void CheckpointKeeper::set_timer() {
  next_save_ =
      Clock::now() + (job_.checkpoint.every_time && !stopping_ ? *job_.checkpoint.every_time : kForever);
}

bool CheckpointKeeper::save_and_go_on() {
  if (begun_ && !stopping_) ask_for_step();
  return begun_ && !stopping_;
}

bool CheckpointKeeper::save_and_stop() {
  if (begun_ && !std::exchange(stopping_, true)) ask_for_step();
  return begun_;
}

Clock::time_point CheckpointKeeper::attend() {
  if (Clock::now() >= next_save_) ask_for_step();
  return copy_.send_some() ? Clock::now() : next_save_;
}

void CheckpointKeeper::tell(int rank, const Frame& frame) const {
  hosts_[ranks_[rank].host].channel->send(pack(Relay{rank, frame}));
}

void CheckpointKeeper::tell_workers(const Frame& frame) const {
  for (const PlacedRank& rank : ranks_) {
    if (rank.launch.id < saving_workers_) tell(rank.launch.id, frame);
  }
}

void CheckpointKeeper::ask_for_step() {
  next_save_ = Clock::now() + kForever;
  awaits_save_ = true;
  if (answers_awaited_ > 0) return;
  answers_awaited_ = saving_workers_;
  // A worker that was started again counts its steps anew.
  latest_answer_ = 0;
  tell_workers(pack(Hold{}));
}

void CheckpointKeeper::hear_step(std::int64_t step) {
  latest_answer_ = std::max(latest_answer_, step);
  if (--answers_awaited_ == 0) tell_workers(pack(SaveOrder{latest_answer_, stopping_}));
}

void CheckpointKeeper::gather(int rank, const ShardDone& done) {
  Manifest part = Manifest::from_json(done.manifest, ranks_[rank].name() + "'s manifest");
  const std::int64_t step = part.step;
  Gathering& gathering = gathering_[step];
  gathering.parts[rank] = std::move(part);
  const std::string failure = relayed_.contains(rank) ? relayed_.at(rank).finish() : done.failure;
  if (!failure.empty()) gathering.failure = failure;
  if (std::ssize(gathering.parts) == saving_workers_ + job_.topology.servers())
    conclude(step, std::move(gathering_.extract(step).mapped()));
  last_delivered_[rank] = step;
  abandon_overtaken_saves();
}

// Rank 0 was killed during such a save, and a shard came late. The servers that took part start no other
// until they hear of its end.
void CheckpointKeeper::abandon_overtaken_saves() {
  std::erase_if(gathering_, [this](const auto& entry) {
    const std::int64_t step = entry.first;
    const std::map<int, Manifest>& parts = entry.second.parts;
    const auto has_skipped_it = [&](const auto& last) {
      return last.second > step && !parts.contains(last.first);
    };
    if (std::ranges::none_of(last_delivered_, has_skipped_it)) return false;
    remove_unfinished(step);
    for (const auto& [rank, part] : parts) tell(rank, conclusion());
    return true;
  });
}

void CheckpointKeeper::remove_unfinished(std::int64_t step) const {
  std::error_code ignored;
  fs::remove_all(unfinished_checkpoint(output_.checkpoints().path(), step), ignored);
}

// If somebody has removed the frozen weights, the ranks send them again.
Frame CheckpointKeeper::conclusion() const {
  return pack(SaveConcluded{!frozen_shards_.empty() && output_.checkpoints().has_frozen(frozen_shards_)});
}

void CheckpointKeeper::conclude(std::int64_t step, Gathering gathering) {
  awaits_save_ = false;
  set_timer();
  std::map<int, SavedShard> frozen;
  for (auto& [rank, part] : gathering.parts) {
    if (!part.frozen_shards.empty()) frozen[rank] = std::move(part.frozen_shards.front());
  }
  Manifest manifest = std::move(gathering.parts.extract(0).mapped());
  // A script may go on to train the weights that it had frozen.
  if (!frozen.empty() || manifest.frozen_types.empty()) frozen_shards_.clear();
  for (auto& [rank, part] : gathering.parts) manifest.shards.push_back(std::move(part.shards.at(0)));
  manifest.identity.insert(files_.begin(), files_.end());
  output_.take_over();
  const CheckpointFolder folder = output_.checkpoints();
  try {
    if (!gathering.failure.empty()) throw std::runtime_error(gathering.failure);
    // Rank 0's reports up to this step came before its shard.
    flush_to_disk(output_.path() / kMetricsFile);
    if (!retention_) retention_.emplace(folder, job_.checkpoint);
    if (!frozen.empty()) frozen_shards_ = folder.install_frozen(step, frozen);
    manifest.frozen_shards = frozen_shards_;
    folder.publish(manifest);
    saved_step_ = step;
    for (const std::int64_t unwanted : retention_->add(manifest)) folder.remove(unwanted);
    folder.remove_unused_frozen(manifest);
    copy_.begin(folder.of_step(step), manifest);
  } catch (const std::runtime_error& error) {
    remove_unfinished(step);
    console::warning(
        fmt::format("cannot save step {} on {}: {} {}", step, describe_this_machine().hostname, error.what(),
                    saved_step_ > 0 ? fmt::format("The checkpoint of step {} stays.", saved_step_)
                                    : "There is no checkpoint yet."));
  }
  behind_ = saved_step_ != step;
  const Frame concluded = conclusion();
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) tell(rank, concluded);
}

void CheckpointKeeper::serve(int rank, const StateRequest& request) {
  std::size_t count = 0;
  for (const Range& run : request.runs) {
    if (run.begin < 0 || run.end < run.begin || (count += run.size()) > kMaxFrameBytes / 8) {
      throw Error("{} asked for too much of '{}' at once.", ranks_[rank].name(), request.tensor);
    }
  }
  std::vector<float> values(count);
  resumed_->read(request.tensor, request.runs, values.data());
  tell(rank, pack(StateValues{std::string(bytes_of(values.data(), count))}));
}

}  // namespace trainrun
