#pragma once

#include <map>
#include <optional>

#include "cli/launch/checkpoint_keeper.h"
#include "cli/launch/cluster.h"
#include "cli/launch/placement.h"
#include "cli/launch/progress.h"
#include "cli/launch/supervisor.h"
#include "cli/results/metrics.h"
#include "cli/results/trace_file.h"

namespace trainrun {

// The launcher's side of Session: it gives ranks their job, keeps their store and gathers their results.
class Coordinator {
 public:
  Coordinator(const Job& job, Cluster& cluster, const std::vector<PlacedRank>& ranks, const Attempt& attempt,
              std::chrono::milliseconds pulse_interval);

  CheckpointKeeper& checkpoints() { return checkpoints_; }

  // Where rank 0 writes its files on a host that sends them back; empty for any other host.
  std::string remote_artifact_folder(std::size_t host) const;

  void handle(int rank, const Frame& frame);
  void receive_artifact(const FilePart& part);
  void count_restart() { ++restarts_; }
  // Completes the output folder of a job that has succeeded.
  void finish(double peak_rss_mib, const TimeSpent& time);

 private:
  void send(int rank, const Frame& frame) const;
  void admit(int rank, const Join& join) const;
  void record(const Reports& batch);

  const Job& job_;
  Cluster& cluster_;
  const std::vector<PlacedRank>& ranks_;
  const Attempt& attempt_;
  const OutputFolder& output_;
  const std::chrono::milliseconds pulse_interval_;
  CheckpointKeeper checkpoints_;
  const std::string id_ = random_token();
  const Clock::time_point started_ = Clock::now();

  int restarts_ = 0;
  std::map<std::string, std::string> store_;
  std::multimap<std::string, int> waiting_;
  // A launched command that never reports gets no metrics.
  std::optional<Metrics> metrics_;
  std::optional<Progress> progress_;
  std::optional<TraceFile> trace_;
  std::optional<OutputFile> artifact_;
};

}  // namespace trainrun
