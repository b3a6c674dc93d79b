#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/base/file_descriptor.h"

// IPv4 addresses are numbers in host byte order. The sockets do not block.

namespace trainrun {

inline constexpr std::uint32_t kAnyAddress = 0;
inline constexpr std::uint32_t kLoopback = 0x7f000001;
inline bool is_loopback(std::uint32_t address) { return address >> 24 == 127; }

std::string format_address(std::uint32_t address);
std::optional<std::uint32_t> parse_address(const std::string& text);
std::optional<std::uint32_t> resolve_host(const std::string& name);

// Empty, with errno set, if the port is taken. Port 0 takes any free one.
FileDescriptor listen_on(std::uint32_t address, int port);
// At a free name, which only this machine reaches.
FileDescriptor listen_locally();
FileDescriptor accept_from(const FileDescriptor& listener);

// Where a listener is, in a form that can be stored and sent.
class Endpoint {
 public:
  Endpoint(std::uint32_t address, int port);
  explicit Endpoint(const FileDescriptor& listener);
  explicit Endpoint(std::string bytes) : bytes_(std::move(bytes)) {}

  const std::string& bytes() const { return bytes_; }
  // The socket becomes writable when the attempt is over. Empty, with errno set, if it failed at once.
  FileDescriptor start_connecting() const;

 private:
  std::string bytes_;
};

// The errno of that attempt, or 0.
int connection_error(const FileDescriptor& socket);

}  // namespace trainrun
