#include "cli/system/ports.h"

#include <netinet/in.h>
#include <sys/un.h>

#include "core/base/error.h"

namespace trainrun {
namespace {

template <typename Address>
bool bind_to(const FileDescriptor& socket, const Address& address) {
  return ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

// With `reuses`, closed connections that still hold the port do not count.
bool is_free(int port, int reuses) {
  const FileDescriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &reuses, sizeof reuses);
  return bind_to(socket, sockaddr_in{.sin_family = AF_INET, .sin_port = htons(port)});
}

}  // namespace

ReservedPort reserve_port(const PortRange& range) {
  const int count = range.last - range.first + 1;
  for (int attempt = 0; attempt < 2 * count; ++attempt) {
    const int port = range.first + (::getpid() + attempt) % count;
    // The port itself must stay free for the program that will use it, so the claim is an abstract socket
    // name, which nothing can connect to and which vanishes with this process.
    sockaddr_un name{.sun_family = AF_UNIX};
    fmt::format_to(name.sun_path + 1, "trainrun-port-{}", port);
    FileDescriptor claim(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (bind_to(claim, name) && is_free(port, attempt / count)) return {port, std::move(claim)};
  }
  throw Error("no port from {} to {} is free. Widen launch.ports.", range.first, range.last);
}

}  // namespace trainrun
