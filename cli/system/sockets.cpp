#include "cli/system/sockets.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>

#include "core/base/error.h"

namespace trainrun {
namespace {

constexpr int kOn = 1;

sockaddr_in endpoint(std::uint32_t address, int port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(address)}};
}

FileDescriptor tcp_socket() {
  FileDescriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &kOn, sizeof kOn);
  return socket;
}

template <typename Address>
bool bind_to(const FileDescriptor& socket, const Address& address) {
  return ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

}  // namespace

std::string format_address(std::uint32_t address) {
  char text[INET_ADDRSTRLEN];
  const in_addr raw{htonl(address)};
  return ::inet_ntop(AF_INET, &raw, text, sizeof text);
}

std::optional<std::uint32_t> parse_address(const std::string& text) {
  in_addr raw{};
  if (::inet_pton(AF_INET, text.c_str(), &raw) != 1) return std::nullopt;
  return ntohl(raw.s_addr);
}

std::optional<std::uint32_t> resolve_host(const std::string& name) {
  const addrinfo wanted{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(name.c_str(), nullptr, &wanted, &found) != 0) return std::nullopt;
  const std::uint32_t address = ntohl(reinterpret_cast<const sockaddr_in*>(found->ai_addr)->sin_addr.s_addr);
  ::freeaddrinfo(found);
  return address;
}

FileDescriptor listen_on(std::uint32_t address, int port) {
  FileDescriptor socket = tcp_socket();
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &kOn, sizeof kOn);
  if (!bind_to(socket, endpoint(address, port)) || ::listen(socket.get(), SOMAXCONN) != 0) return {};
  return socket;
}

FileDescriptor accept_from(const FileDescriptor& listener) {
  return FileDescriptor(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

FileDescriptor start_connecting(std::uint32_t address, int port) {
  FileDescriptor socket = tcp_socket();
  const sockaddr_in peer = endpoint(address, port);
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&peer), sizeof peer) != 0 &&
      errno != EINPROGRESS) {
    return {};
  }
  return socket;
}

int connection_error(const FileDescriptor& socket) {
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  return error;
}

ReservedPort reserve_port(const PortRange& range) {
  const int count = range.last - range.first + 1;
  for (int attempt = 0; attempt < count; ++attempt) {
    const int port = range.first + (::getpid() + attempt) % count;
    // The port itself must stay free for the program that will use it, so the claim is an abstract socket
    // name, which nothing can connect to and which vanishes with this process.
    sockaddr_un name{.sun_family = AF_UNIX};
    fmt::format_to(name.sun_path + 1, "trainrun-port-{}", port);
    FileDescriptor claim(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (bind_to(claim, name) && bind_to(tcp_socket(), endpoint(kAnyAddress, port)))
      return {port, std::move(claim)};
  }
  throw Error("no port from {} to {} is free. Widen launch.ports.", range.first, range.last);
}

}  // namespace trainrun
