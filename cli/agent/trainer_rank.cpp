#include "cli/agent/trainer_rank.h"

#include <arpa/inet.h>
#include <sys/syscall.h>

#include <atomic>
#include <cerrno>

#include "cli/job.h"
#include "core/base/error.h"
#include "core/runtime/backends.h"
#include "core/train/server.h"
#include "core/train/trainer.h"
#include "core/verify/verification.h"

namespace trainrun {
namespace {

// Set before the rank connects to anyone.
std::optional<PortRange> pinned_ports;
std::atomic<bool> ran_out_of_ports = false;

int system_bind(int socket, const void* address, socklen_t size) {
  return static_cast<int>(::syscall(SYS_bind, socket, address, size));
}

int bind_within(const PortRange& range, int socket, sockaddr_in address) {
  // With SO_REUSEADDR two ranks could both bind a port that neither listens on yet.
  const int off = 0;
  ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &off, sizeof off);
  for (int port = range.first; port <= range.last; ++port) {
    address.sin_port = htons(port);
    if (system_bind(socket, &address, sizeof address) == 0) return 0;
    if (errno != EADDRINUSE) return -1;
  }
  ran_out_of_ports = true;
  return -1;
}

void train_within_ports(Session& session) {
  pinned_ports = read_launch_settings(session.job()["launch"]).ports;
  try {
    if (is_server(session.network())) return serve(session);
    (is_verification(session.job()) ? verify : train)(session);
  } catch (const std::exception&) {
    if (!ran_out_of_ports) throw;
    throw Error("no port from {} to {} is left for the collectives. Widen launch.ports.", pinned_ports->first,
                pinned_ports->last);
  }
}

}  // namespace

int run_trainer_rank() { return run_as_rank(train_within_ports); }

int try_device(const std::string& backend, int index) {
  try {
    load_backend(backend).open({index, 1});
    return 0;
  } catch (const std::runtime_error& error) {
    fmt::print("{}", error.what());
    return 1;
  }
}

}  // namespace trainrun

// Gloo and NCCL have no setting for their ports: they ask the system for any free one. This takes the place
// of the C library's bind(), so that the answer lies within launch.ports.
extern "C" __attribute__((visibility("default"))) int bind(int socket, const sockaddr* address,
                                                           socklen_t size) noexcept {
  using namespace trainrun;
  const auto* ipv4 = reinterpret_cast<const sockaddr_in*>(address);
  if (pinned_ports && size >= sizeof *ipv4 && ipv4->sin_family == AF_INET && ipv4->sin_port == 0) {
    return bind_within(*pinned_ports, socket, *ipv4);
  }
  return system_bind(socket, address, size);
}
