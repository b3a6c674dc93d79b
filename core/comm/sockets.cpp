#include "core/comm/sockets.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>

#include <cerrno>

namespace trainrun {
namespace {

constexpr int kOn = 1;

const sockaddr* address_in(const Endpoint& endpoint) {
  return reinterpret_cast<const sockaddr*>(endpoint.bytes().data());
}

FileDescriptor stream_socket(int family) {
  FileDescriptor socket(::socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (socket && family == AF_INET) ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &kOn, sizeof kOn);
  return socket;
}

FileDescriptor listen_at(const sockaddr* address, socklen_t size) {
  FileDescriptor socket = stream_socket(address->sa_family);
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &kOn, sizeof kOn);
  if (::bind(socket.get(), address, size) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) return {};
  return socket;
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
  const Endpoint endpoint(address, port);
  return listen_at(address_in(endpoint), endpoint.bytes().size());
}

// Given no more than the family, Linux picks an abstract name.
FileDescriptor listen_locally() {
  const sockaddr_storage unnamed{.ss_family = AF_UNIX};
  return listen_at(reinterpret_cast<const sockaddr*>(&unnamed), sizeof(sa_family_t));
}

FileDescriptor accept_from(const FileDescriptor& listener) {
  return FileDescriptor(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

Endpoint::Endpoint(std::uint32_t address, int port) {
  const sockaddr_in raw{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(address)}};
  bytes_.assign(reinterpret_cast<const char*>(&raw), sizeof raw);
}

Endpoint::Endpoint(const FileDescriptor& listener) {
  sockaddr_storage raw{};
  socklen_t size = sizeof raw;
  ::getsockname(listener.get(), reinterpret_cast<sockaddr*>(&raw), &size);
  bytes_.assign(reinterpret_cast<const char*>(&raw), size);
}

FileDescriptor Endpoint::start_connecting() const {
  FileDescriptor socket = stream_socket(address_in(*this)->sa_family);
  if (!socket || (::connect(socket.get(), address_in(*this), bytes_.size()) != 0 && errno != EINPROGRESS))
    return {};
  return socket;
}

int connection_error(const FileDescriptor& socket) {
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  return error;
}

}  // namespace trainrun
