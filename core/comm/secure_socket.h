#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "core/base/file_descriptor.h"

namespace trainrun {

inline constexpr std::size_t kKeyBytes = 32;

std::string random_key();
// Slow on purpose, since a person may have chosen the secret.
std::string key_from_secret(const std::string& secret);

// A connection under TLS 1.3, whose ends prove to each other that they hold the same key. No call blocks, and
// one thread may read while another writes.
class SecureSocket {
 public:
  enum class Side : std::uint8_t { caller, listener };
  enum class Fault : std::uint8_t {
    none,
    closed,
    forged,  // what arrived was not sent by a holder of the key
  };

  SecureSocket(FileDescriptor socket, Side side, std::string key);
  ~SecureSocket();

  const FileDescriptor& socket() const;
  // Goes on with the handshake, and returns whether it is complete.
  bool shake_hands();
  // Whether the caller's first message was made with the key. It may still be a recording of another's.
  bool knows_the_key() const;
  // From here on, both ends read and write the socket itself.
  void stop_encrypting();

  // Each returns how many bytes it has moved: none if the socket is not ready, or after a fault. A write
  // that has left bytes over must be repeated with those. With `more`, another write follows at once.
  // A read that has filled its target may have left bytes behind that poll() does not show.
  std::size_t read(std::span<std::byte> target);
  std::size_t write(std::span<const std::byte> source, bool more = false);
  // What has arrived can still be read when writing has failed.
  Fault read_fault() const;
  Fault write_fault() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace trainrun
