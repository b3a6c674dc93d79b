#include "cli/launch/supervisor.h"

#include <algorithm>
#include <future>
#include <thread>

#include "cli/console.h"
#include "cli/launch/coordinator.h"
#include "cli/launch/rank_log.h"
#include "cli/system/events.h"

namespace trainrun {
namespace {

using std::chrono::milliseconds;

// A rank that has lost a peer may end before the one at fault, which gets this long to show itself.
constexpr milliseconds kWaitForCulprit{2000};
// With the above, a failed job ends within 5 seconds.
constexpr milliseconds kGraceAfterFailure{2000};
constexpr milliseconds kWaitForAgents{2000};
constexpr int kFramesPerTurn = 16;

struct RankState {
  RankLog log;
  int pid = 0;
  Outcome outcome;
};

struct LinkState {
  bool readable = false;
  bool said_goodbye = false;
  bool closed = false;
};

struct Failure {
  int status = 1;
  std::string text;
  bool only_a_consequence = false;
  // The rank whose log says more.
  std::optional<int> rank;
};

// On a thread of its own, so that a launcher whose output is held up does not look lost.
class Heartbeats {
 public:
  Heartbeats(Hosts& hosts, milliseconds interval)
      : thread_([&hosts, interval, stopped = stop_.get_future()] {
          while (stopped.wait_for(interval) == std::future_status::timeout) {
            for (Host& host : hosts) {
              if (host.kind != Host::Kind::kLocal) host.channel->send(pack(Heartbeat{}));
            }
          }
        }) {}
  ~Heartbeats() { stop_.set_value(); }

 private:
  std::promise<void> stop_;
  std::jthread thread_;
};

class Supervisor {
 public:
  Supervisor(const Job& job, Cluster& cluster, const OutputFolder& output, bool quiet)
      : job_(job),
        hosts_(cluster.hosts()),
        places_(place_ranks(hosts_, requested_threads(job.config))),
        coordinator_(cluster, places_, output, quiet),
        links_(hosts_.size()),
        workers_left_(job.topology.workers()) {
    for (const PlacedRank& place : places_) {
      const std::string file = fmt::format("{}{}.log", place.is_server ? "server" : "rank", place.number);
      ranks_.push_back({RankLog(place.name(), output.path() / "logs" / file)});
    }
  }

  int run() {
    start_ranks();
    const Heartbeats heartbeats(hosts_, job_.launch.link_timeout / kHeartbeatsPerTimeout);
    while (!std::ranges::all_of(links_, &LinkState::closed)) take_turn();

    double peak_rss_mib = 0;
    for (RankState& rank : ranks_) {
      rank.log.flush();
      peak_rss_mib = std::max(peak_rss_mib, rank.outcome.peak_rss_mib);
    }
    if (failure_) return explain(*failure_);
    coordinator_.finish(peak_rss_mib);
    return 0;
  }

 private:
  void start_ranks() {
    std::vector<Start> starts(hosts_.size());
    for (const PlacedRank& place : places_) starts[place.host].ranks.push_back(place.launch);
    for (std::size_t host = 0; host < hosts_.size(); ++host) {
      Start& start = starts[host];
      start.command = job_.command;
      start.grace_ms = static_cast<int>(job_.launch.grace_period.count());
      if (hosts_[host].kind != Host::Kind::kLocal)
        start.link_timeout_ms = static_cast<int>(job_.launch.link_timeout.count());
      start.artifact_folder = coordinator_.remote_artifact_folder(host);
      hosts_[host].channel->send(pack(start));
    }
  }

  // When a host that says nothing more is given up.
  Clock::time_point give_up_at(const Host& host) const {
    const Clock::time_point heard = std::max(host.channel->last_heard(), started_);
    const Clock::duration timeout =
        host.kind == Host::Kind::kLocal ? kForever : Clock::duration(job_.launch.link_timeout);
    // Unless the job has failed, a host may still be sending its results.
    return std::min(heard + timeout,
                    (failure_ ? killed_at_ : std::max(killed_at_, heard + timeout)) + kWaitForAgents);
  }

  void take_turn() {
    Poller poller;
    Clock::time_point deadline = stop_at_;
    poller.watch(signals_.fd(), POLLIN, [this] { interrupt(signals_.take()); });
    for (std::size_t host = 0; host < hosts_.size(); ++host) {
      if (links_[host].closed) continue;
      poller.watch(*hosts_[host].channel, [this, host] { links_[host].readable = true; });
      deadline = std::min(deadline, links_[host].readable ? Clock::now() : give_up_at(hosts_[host]));
    }
    poller.wait_until(deadline);
    const Clock::time_point polled = Clock::now();
    for (std::size_t host = 0; host < hosts_.size(); ++host) {
      if (links_[host].closed) continue;
      if (links_[host].readable) {
        listen_to(host);
      } else if (polled >= give_up_at(hosts_[host])) {
        close_link(host, fmt::format("it has been silent for {:g} s. Check the host and the network, or "
                                     "raise launch.link_timeout.",
                                     std::chrono::duration<double>(job_.launch.link_timeout).count()));
      }
    }
    if (Clock::now() >= stop_at_) stop(SIGTERM, std::min(job_.launch.grace_period, kGraceAfterFailure));
  }

  void listen_to(std::size_t host) {
    Channel& channel = *hosts_[host].channel;
    for (int count = 0; count < kFramesPerTurn; ++count) {
      const std::optional<Frame> frame = channel.receive();
      if (!frame) {
        links_[host].readable = false;
        if (channel.ended()) close_link(host, "its agent was killed, or the connection was closed.");
        return;
      }
      handle(host, *frame);
    }
  }

  void close_link(std::size_t host, const std::string& reason) {
    links_[host].closed = true;
    if (!links_[host].said_goodbye) lose_host(host, reason);
  }

  void lose_host(std::size_t host, const std::string& reason) {
    std::string names;
    for (const PlacedRank& place : places_) {
      if (place.host == host) names += (names.empty() ? "" : ", ") + place.name();
    }
    fail({.text = fmt::format("lost {} ({}): {}", hosts_[host].name, names, reason)});
  }

  void handle(std::size_t host, const Frame& frame) {
    if (frame.type == RankOutput::kType) {
      const RankOutput output = unpack<RankOutput>(frame);
      ranks_.at(output.rank).log.add(output.is_error, output.bytes);
    } else if (frame.type == Relay::kType) {
      const Relay relay = unpack<Relay>(frame);
      RankState& rank = ranks_.at(relay.rank);
      if (relay.frame.type != Outcome::kType) return coordinator_.handle(relay.rank, relay.frame);
      rank.outcome = unpack<Outcome>(relay.frame);
      if (rank.outcome.kind != Outcome::Kind::kDone) rank_reported_failure(relay.rank);
    } else if (frame.type == RankStarted::kType) {
      const RankStarted started = unpack<RankStarted>(frame);
      ranks_.at(started.rank).pid = started.pid;
    } else if (frame.type == RankEnded::kType) {
      rank_ended(unpack<RankEnded>(frame));
    } else if (frame.type == FilePart::kType) {
      coordinator_.receive_artifact(unpack<FilePart>(frame));
    } else if (frame.type == Goodbye::kType) {
      links_[host].said_goodbye = true;
      if (const std::string error = unpack<Goodbye>(frame).error; !error.empty()) lose_host(host, error);
    }
  }

  std::string describe(int rank) const {
    return fmt::format("{} ({}, pid {})", places_[rank].name(), hosts_[places_[rank].host].name,
                       ranks_[rank].pid);
  }

  void rank_reported_failure(int id) {
    const Outcome& outcome = ranks_[id].outcome;
    ranks_[id].log.remark(outcome.message);
    fail({.status = outcome.kind == Outcome::Kind::kBadInput ? 2 : 1,
          .text = fmt::format("{}: {}", describe(id), outcome.message),
          .only_a_consequence = outcome.kind == Outcome::Kind::kLostPeer,
          .rank = id});
  }

  void rank_ended(const RankEnded& end) {
    RankState& rank = ranks_.at(end.rank);
    rank.log.flush();
    const bool unexplained =
        (end.exit_code != 0 || end.signal != 0) && rank.outcome.kind == Outcome::Kind::kDone;
    if (unexplained && !stopping_) {
      const std::string how =
          end.signal == 0
              ? fmt::format("exited with status {}.", end.exit_code)
              : fmt::format("was killed by signal {} ({}).{}", end.signal, ::strsignal(end.signal),
                            end.signal == SIGKILL ? " The host may have run out of memory." : "");
      fail({.status = end.signal == 0 ? end.exit_code : 128 + end.signal,
            .text = fmt::format("{} {}", describe(end.rank), how),
            .only_a_consequence = rank.log.tells_of_lost_peer(),
            .rank = end.rank});
    }
    // Servers have nobody left to serve.
    if (!places_[end.rank].is_server && --workers_left_ == 0 && job_.topology.servers() > 0) {
      stop_at_ = std::min(stop_at_, Clock::now() + kWaitForCulprit);
    }
  }

  void fail(Failure failure) {
    if (!stopping_)
      stop_at_ =
          std::min(stop_at_, Clock::now() + (failure.only_a_consequence ? kWaitForCulprit : milliseconds(0)));
    if (!failure_ || (failure_->only_a_consequence && !failure.only_a_consequence))
      failure_ = std::move(failure);
  }

  void interrupt(int signal) {
    if (signal == 0) return;
    if (stopping_) return stop(SIGKILL, milliseconds(0));
    if (!failure_)
      failure_ = {128 + signal, fmt::format("stopped by signal {} ({}).", signal, ::strsignal(signal))};
    stop(signal == SIGINT ? SIGINT : SIGTERM, job_.launch.grace_period);
  }

  void stop(int signal, milliseconds grace) {
    stopping_ = true;
    stop_at_ = Clock::now() + kForever;
    killed_at_ = std::min(killed_at_, Clock::now() + grace);
    for (Host& host : hosts_) host.channel->send(pack(Stop{signal, static_cast<int>(grace.count())}));
  }

  int explain(const Failure& failure) const {
    std::string text = failure.text;
    if (failure.rank) {
      const RankLog& log = ranks_[*failure.rank].log;
      text += fmt::format(" Log: {}", log.path().string());
      if (const std::string lines = log.last_lines(); !lines.empty()) text += "\nIts last lines:" + lines;
    }
    console::set_status_line("");
    console::error(text);
    return failure.status;
  }

  const Job& job_;
  Hosts& hosts_;
  const std::vector<PlacedRank> places_;
  Coordinator coordinator_;
  const SignalQueue signals_{{SIGINT, SIGTERM, SIGHUP}};
  std::vector<RankState> ranks_;
  std::vector<LinkState> links_;
  int workers_left_;

  std::optional<Failure> failure_;
  bool stopping_ = false;
  const Clock::time_point started_ = Clock::now();
  Clock::time_point stop_at_ = started_ + kForever;
  Clock::time_point killed_at_ = started_ + kForever;
};

}  // namespace

int supervise(const Job& job, Cluster& cluster, const OutputFolder& output, bool quiet) {
  return Supervisor(job, cluster, output, quiet).run();
}

}  // namespace trainrun
