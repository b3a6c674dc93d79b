#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/control/file_descriptor.h"

// IPv4 addresses are numbers in host byte order. The sockets do not block.

namespace trainrun {

inline constexpr std::uint32_t kAnyAddress = 0;
inline constexpr std::uint32_t kLoopback = 0x7f000001;
inline bool is_loopback(std::uint32_t address) { return address >> 24 == 127; }

std::string format_address(std::uint32_t address);
std::optional<std::uint32_t> parse_address(const std::string& text);
std::optional<std::uint32_t> resolve_host(const std::string& name);

// Empty, with errno set, if the port is taken.
FileDescriptor listen_on(std::uint32_t address, int port);
FileDescriptor accept_from(const FileDescriptor& listener);
// The socket becomes writable when the attempt is over. Empty, with errno set, if it failed at once.
FileDescriptor start_connecting(std::uint32_t address, int port);
// The errno of that attempt, or 0.
int connection_error(const FileDescriptor& socket);

struct PortRange {
  // Below the ports that the system hands to outgoing connections.
  int first = 20000;
  int last = 32767;
};

// A free TCP port that no other trainrun job takes while this object lives.
struct ReservedPort {
  int port = 0;
  FileDescriptor claim;
};
ReservedPort reserve_port(const PortRange& range);

}  // namespace trainrun
