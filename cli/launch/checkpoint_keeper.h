#pragma once

#include <map>

#include "cli/hosts/job.h"
#include "cli/launch/checkpoint_copy.h"
#include "cli/launch/checkpoint_folder.h"
#include "cli/launch/placement.h"
#include "cli/launch/supervisor.h"
#include "core/checkpoint/shard_file.h"
#include "core/train/control/checkpoint_messages.h"

namespace trainrun {

// The launcher's side of CheckpointLink: it orders saves, gathers their shards, and serves the state to go on
// from.
class CheckpointKeeper {
 public:
  CheckpointKeeper(const Job& job, Hosts& hosts, const std::vector<PlacedRank>& ranks,
                   const Attempt& attempt);
  CheckpointKeeper(const CheckpointKeeper&) = delete;
  CheckpointKeeper& operator=(const CheckpointKeeper&) = delete;
  ~CheckpointKeeper();

  CheckpointAssignment assignment(int rank) const;
  // The rank has its assignment. It has dropped what it was told before, and may follow one that was killed.
  void note_join(int rank);
  // False if the frame is not about checkpoints.
  bool handle(int rank, const Frame& frame);
  // Training has begun, so there is something to save.
  void begin();
  // False if there is nothing to save yet.
  bool save_and_go_on();
  // False if there is nothing to save, and so no reason to wait.
  bool save_and_stop();
  // Does what is due, and returns when to call it again.
  Clock::time_point attend();

  CheckpointCopy& copy() { return copy_; }
  // The newest checkpoint's, or 0.
  std::int64_t saved_step() const { return saved_step_; }
  // Whether the last save failed, as has been announced.
  bool is_behind() const { return behind_; }

 private:
  struct Gathering {
    std::map<int, Manifest> parts;
    std::string failure;
  };

  void tell(int rank, const Frame& frame) const;
  void tell_workers(const Frame& frame) const;
  void ask_for_step();
  void hear_step(std::int64_t step);
  void gather(int rank, const ShardDone& done);
  void conclude(std::int64_t step, Gathering gathering);
  void abandon_overtaken_saves();
  void remove_unfinished(std::int64_t step) const;
  Frame conclusion() const;
  void serve(int rank, const StateRequest& request);
  void set_timer();

  const Job& job_;
  Hosts& hosts_;
  const std::vector<PlacedRank>& ranks_;
  OutputFolder& output_;
  CheckpointReader* resumed_;
  const JobIdentity& files_;
  CheckpointCopy copy_;
  // From the first save on, by when the folder holds no other run.
  std::optional<CheckpointRetention> retention_;

  bool are_asynchronous_;
  // The first so many workers save a shard, as do all servers.
  int saving_workers_;
  bool begun_ = false;
  bool stopping_ = false;
  // From asking for a step until a save is concluded.
  bool awaits_save_ = false;
  int answers_awaited_ = 0;
  std::int64_t latest_answer_ = 0;
  Clock::time_point next_save_ = Clock::now() + kForever;
  std::map<int, ShardFile> relayed_;
  std::map<std::int64_t, Gathering> gathering_;
  // By rank. Each delivers its shards in the order of their steps.
  std::map<int, std::int64_t> last_delivered_;
  // Those of the newest checkpoint, which serve for the next too.
  std::vector<SavedShard> frozen_shards_;
  std::int64_t saved_step_ = 0;
  bool behind_ = false;
};

}  // namespace trainrun
