#include "cli/launch/coordinator.h"

#include <algorithm>
#include <utility>

#include "cli/launch/run_reporter.h"
#include "cli/system/console.h"
#include "core/strategy/serving/replica_network.h"

namespace trainrun {

namespace fs = std::filesystem;

Coordinator::Coordinator(const Job& job, Cluster& cluster, const std::vector<PlacedRank>& ranks,
                         const Attempt& attempt, std::chrono::milliseconds pulse_interval)
    : job_(job),
      cluster_(cluster),
      ranks_(ranks),
      attempt_(attempt),
      output_(attempt.output),
      pulse_interval_(pulse_interval),
      checkpoints_(job, cluster.hosts(), ranks, attempt),
      id_(fmt::format("{}.{}", name_among_runs(output_.path()), random_token())) {
  if (!attempt.quiet) progress_.emplace();
}

std::string Coordinator::remote_artifact_folder(std::size_t host) const {
  const Host& first = cluster_.hosts()[ranks_[0].host];
  return host == ranks_[0].host && first.kind == Host::Kind::kSsh
             ? fmt::format("{}/results.{}", first.cache_dir, id_)
             : "";
}

void Coordinator::send(int rank, const Frame& frame) const {
  cluster_.hosts()[ranks_[rank].host].channel->send(pack(Relay{rank, frame}));
}

void Coordinator::admit(int rank, const Join& join) const {
  const PlacedRank& place = ranks_[rank];
  if (join.version != kProtocolVersion) {
    throw Error("{} was built with another version of trainrun. Build it again with this one.", place.name());
  }
  const Hosts& hosts = cluster_.hosts();
  const std::string remote_folder = remote_artifact_folder(ranks_[0].host);
  Assignment assignment{.job = cluster_.job_text(hosts[place.host]),
                        .rank = rank,
                        .address = format_address(hosts[place.host].interface.address),
                        .resources = place.resources,
                        .artifact_folder = remote_folder.empty() ? output_.staging().string() : remote_folder,
                        .checkpoints = checkpoints_.assignment(rank),
                        .pulse_ms = static_cast<int>(pulse_interval_.count()),
                        .restarts_with_peers = replicas_.restarts_with_peers(place)};
  if (const std::optional<PortRange> ports = job_.launch.ports) {
    assignment.first_port = ports->first;
    assignment.last_port = ports->last;
  }
  for (const PlacedRank& other : ranks_) {
    if (!other.is_server) assignment.node_of_rank.push_back(hosts[other.host].node_index);
  }
  send(rank, pack(assignment));
}

void Coordinator::handle(int rank, const Frame& frame) {
  if (replicas_.is_outdated(rank)) return;
  if (frame.type == Join::kType) {
    replicas_.note_join(ranks_[rank]);
    admit(rank, unpack<Join>(frame));
    checkpoints_.note_join(rank);
  } else if (frame.type == StoreEntry::kType) {
    StoreEntry entry = unpack<StoreEntry>(frame);
    for (auto [waiter, end] = waiting_.equal_range(entry.key); waiter != end; ++waiter)
      send(waiter->second, frame);
    waiting_.erase(entry.key);
    store_[entry.key] = std::move(entry.value);
  } else if (frame.type == StoreRequest::kType) {
    const std::string key = unpack<StoreRequest>(frame).key;
    if (key == kClockKey) store_[key] = std::to_string(host_nanoseconds());
    if (const auto entry = store_.find(key); entry != store_.end()) {
      send(rank, pack(StoreEntry{key, entry->second}));
    } else {
      waiting_.emplace(key, rank);
    }
  } else if (frame.type == TracePart::kType) {
    trace(rank, unpack<TracePart>(frame));
  } else if (frame.type == Delivered::kType) {
    take_over_folder();
    if (metrics_) metrics_->describe_model(unpack<Delivered>(frame).eval);
  } else if (!checkpoints_.handle(rank, frame)) {
    record(unpack<Reports>(frame));
  }
}

std::vector<int> Coordinator::forget_killed(int rank) {
  std::vector<int> outdated;
  if (replicas_.note_end(rank)) {
    const int first = replicas_.first_rank_of(rank);
    const std::string mark = replica_key_mark(first);
    std::erase_if(store_, [&](const auto& entry) { return entry.first.find(mark) != std::string::npos; });
    for (int peer = first; peer < first + replicas_.size(); ++peer) {
      if (replicas_.is_outdated(peer)) outdated.push_back(peer);
    }
  }
  std::erase_if(waiting_, [&](const auto& entry) { return entry.second == rank; });
  return outdated;
}

void Coordinator::trace(int rank, TracePart part) {
  if (output_.holds_other_run()) {
    early_traces_.emplace_back(rank, std::move(part));
    return;
  }
  if (!trace_) trace_.emplace(output_.path(), started_);
  const std::string name =
      fmt::format("{} ({})", ranks_[rank].name(), cluster_.hosts()[ranks_[rank].host].name);
  if (ranks_[rank].is_server) {
    trace_->add_server(rank, name, std::move(part.spans));
  } else {
    trace_->add(rank, name, part.spans);
  }
}

void Coordinator::take_over_folder() {
  output_.take_over();
  if (attempt_.reporter != nullptr) attempt_.reporter->take_over();
  if (!early_reports_.empty()) store(std::exchange(early_reports_, {}));
  for (auto& [rank, part] : std::exchange(early_traces_, {})) trace(rank, std::move(part));
}

void Coordinator::store(const std::vector<Report>& reports) {
  if (!metrics_) {
    metrics_.emplace(output_.path(), checkpoints_.saved_step());
    checkpoints_.begin();
    if (attempt_.reporter != nullptr) attempt_.reporter->begin_metrics(checkpoints_.saved_step());
  }
  metrics_->record(reports);
}

void Coordinator::record(const Reports& batch) {
  if (std::ranges::any_of(batch.reports, [](const Report& report) { return report.step.has_value(); }))
    take_over_folder();
  if (output_.holds_other_run()) {
    early_reports_.insert(early_reports_.end(), batch.reports.begin(), batch.reports.end());
  } else {
    store(batch.reports);
  }
  if (!progress_) return;
  for (const Report& report : batch.reports) {
    if (report.start) progress_->add(*report.start);
    if (report.step) progress_->add(*report.step);
    if (report.eval) progress_->add(*report.eval);
    if (report.remark) console::note(*report.remark);
  }
  progress_->refresh();
  if (attempt_.reporter != nullptr) attempt_.reporter->report(progress_->so_far());
}

void Coordinator::receive_artifact(const FilePart& part) {
  if (!artifact_) {
    const fs::path path = output_.staging() / part.name;
    if (!lies_within(path, output_.staging()))
      throw Error("a result named '{}' would leave the output folder.", part.name);
    fs::create_directories(path.parent_path());
    artifact_.emplace(path);
  }
  artifact_->write(part.bytes);
  if (part.bytes.empty()) artifact_.reset();
}

void Coordinator::finish(double peak_rss_mib, const TimeSpent& time) {
  progress_.reset();
  take_over_folder();
  if (metrics_) {
    // The summary is a result like any other. A finished run that is resumed takes its figures from the old
    // one.
    std::error_code absent;
    fs::copy_file(output_.path() / "summary.json", output_.staging() / "summary.json", absent);
    metrics_->follow_folder(output_.staging());
    metrics_->write_summary(peak_rss_mib, attempt_.restarts + restarts_, time);
  }
  output_.publish();
  if (!metrics_ || attempt_.quiet) return;
  if (attempt_.resumed && attempt_.resumed->manifest().step == metrics_->steps()) {
    return console::note("No step was left to take. The results are in " + output_.path().string());
  }
  if (trace_) console::write_lines(console::Stream::kOutput, trace_->costliest_ops());
  if (time.total() > 0) {
    const auto percent = [&](std::int64_t part) {
      return 100 * static_cast<double>(part) / static_cast<double>(time.total());
    };
    console::write_lines(
        console::Stream::kOutput,
        fmt::format(
            "A step was {:.0f}% computing, {:.0f}% waiting for communication and {:.0f}% waiting for data.\n",
            percent(time.computing), percent(time.communicating), percent(time.loading)));
  }
  console::write_lines(
      console::Stream::kOutput,
      fmt::format("Trained {} steps in {}, at {:.1f} samples/s. The results are in {}\n",
                  attempt_.resumed
                      ? fmt::format("{} more", metrics_->steps() - attempt_.resumed->manifest().step)
                      : std::to_string(metrics_->steps()),
                  format_duration(std::chrono::duration<double>(Clock::now() - started_).count()),
                  metrics_->samples_per_second(), output_.path().string()));
}

}  // namespace trainrun
