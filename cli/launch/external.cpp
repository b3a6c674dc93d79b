#include "cli/launch/external.h"

#include <algorithm>
#include <list>
#include <thread>

#include "cli/agent/agent.h"
#include "cli/console.h"
#include "cli/launch/handshake.h"
#include "cli/system/events.h"

namespace trainrun {
namespace {

// A pod may have an image to fetch first.
constexpr std::chrono::minutes kGatherTimeout{10};
constexpr std::chrono::seconds kReminderInterval{30};
constexpr std::size_t kMaxStrangers = 512;

// A job that meets at loopback listens nowhere else. A host's own name may resolve to loopback for itself
// alone, so only a literal address counts.
std::uint32_t listening_address(const std::string& address) {
  if (address == "localhost") return kLoopback;
  const std::optional<std::uint32_t> literal = parse_address(address);
  return literal && is_loopback(*literal) ? *literal : kAnyAddress;
}

std::string list_absent(const Hosts& hosts) {
  constexpr int kMostNamed = 10;
  std::string list;
  int count = 0;
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    if (!hosts[rank].channel && ++count <= kMostNamed)
      list += fmt::format("{}{}", list.empty() ? "" : ", ", rank);
  }
  return count > kMostNamed ? fmt::format("{} and {} more", list, count - kMostNamed) : list;
}

void wait_for_agents(const ExternalStart& start, Hosts& hosts) {
  const std::string secret = job_secret();
  const FileDescriptor listener = listen_on(listening_address(start.address), start.port);
  if (!listener) {
    throw Error("cannot listen on port {}: {}. Set MASTER_PORT to a free port.", start.port,
                std::strerror(errno));
  }
  std::list<Doorkeeper> visitors;
  const auto deadline = Clock::now() + kGatherTimeout;
  auto reminder = Clock::now() + kReminderInterval;
  for (int absent = start.size - 1; absent > 0;) {
    Poller poller;
    poller.watch(listener.get(), POLLIN, [&] { visitors.emplace_back(accept_from(listener), secret); });
    for (Doorkeeper& visitor : visitors) {
      poller.watch(visitor.socket().get(), POLLIN, [&] {
        const std::optional<int> rank = visitor.hear();
        if (!rank) return;
        if (*rank < 0 || *rank >= start.size || hosts[*rank].channel) {
          throw Error("a second rank {} has connected to port {}. Give each job its own MASTER_PORT.", *rank,
                      start.port);
        }
        hosts[*rank].channel = std::make_unique<Channel>(visitor.admit());
        --absent;
      });
    }
    poller.wait_until(reminder);
    visitors.remove_if([](const Doorkeeper& visitor) { return !visitor.socket(); });
    if (visitors.size() > kMaxStrangers + hosts.size()) visitors.pop_front();
    if (absent == 0 || Clock::now() < reminder) continue;
    const std::string waiting = fmt::format("these ranks have not connected to {}:{}: {}.", start.address,
                                            start.port, list_absent(hosts));
    if (Clock::now() >= deadline) throw Error("after {} minutes, {}", kGatherTimeout.count(), waiting);
    console::warning(waiting);
    reminder = Clock::now() + kReminderInterval;
  }
}

int serve_as_agent(FileDescriptor socket, int rank) {
  const int status = run_agent(std::move(socket));
  if (status != 0) {
    console::error(fmt::format("rank {}: the job did not finish. Rank 0's output says why.", rank));
    // The manager ends all processes when one fails, and rank 0 has yet to speak.
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
  }
  return status;
}

}  // namespace

Hosts gather_external_hosts(const ExternalStart& start, Clock::duration link_timeout) {
  console::note(
      fmt::format("Started through {} as the first of {} workers, which take the place of the job's hosts "
                  "and workers.",
                  start.manager, start.size));
  Hosts hosts;
  hosts.resize(start.size);
  for (Host& host : hosts) host.kind = &host == hosts.data() ? Host::Kind::kLocal : Host::Kind::kExternal;
  start_local_agent(hosts[0]);
  wait_for_agents(start, hosts);
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    try {
      hosts[rank].greet(link_timeout);
    } catch (const Error& error) {
      throw Error("rank {}: {}", rank, error.what());
    }
  }
  return hosts;
}

int serve_external_job(const ExternalStart& start) {
  const std::string secret = job_secret();
  const auto deadline = Clock::now() + kGatherTimeout;
  auto reminder = Clock::now() + kReminderInterval;
  for (std::chrono::milliseconds pause(10);; pause = std::min(2 * pause, std::chrono::milliseconds(500))) {
    // Neither rank 0's name nor its port need exist yet.
    const std::optional<std::uint32_t> address = resolve_host(start.address);
    FileDescriptor socket = address ? start_connecting(*address, start.port) : FileDescriptor();
    if (socket && wait_for_fd(socket.get(), POLLOUT, reminder) && connection_error(socket) == 0) {
      if (introduce(socket, secret, start.rank)) return serve_as_agent(std::move(socket), start.rank);
      throw Error(
          "rank {} was not admitted at {}:{}. Give every rank the same TRAINRUN_SECRET, and each job its own "
          "MASTER_PORT.",
          start.rank, start.address, start.port);
    }
    if (Clock::now() >= reminder) {
      const std::string waiting =
          fmt::format("rank {} cannot reach rank 0 at {}:{}.", start.rank, start.address, start.port);
      if (Clock::now() >= deadline) throw Error("after {} minutes, {}", kGatherTimeout.count(), waiting);
      console::warning(waiting);
      reminder = Clock::now() + kReminderInterval;
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace trainrun
