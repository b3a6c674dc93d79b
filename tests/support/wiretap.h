#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <thread>

#include "core/comm/sockets.h"

namespace trainrun::testing {

// Stands on loopback between callers and a listener, keeps all that passes, and can spoil it.
class Wiretap {
 public:
  explicit Wiretap(Endpoint listener);

  Endpoint endpoint() const { return Endpoint(entrance_); }
  std::string heard() const;
  // Of all that passes from now on, in either direction, this byte is changed.
  void flip_byte(std::size_t index);
  // Closes the connections that are open.
  void cut() { cuts_ = true; }

 private:
  void relay(const std::stop_token& stop);
  bool pass_on(int from, int to);

  Endpoint listener_;
  FileDescriptor entrance_ = listen_on(kLoopback, 0);
  mutable std::mutex mutex_;
  std::string heard_;
  std::size_t flipped_ = std::string::npos;
  std::atomic<bool> cuts_ = false;
  std::jthread thread_;
};

// A connection that is complete, and whose calls block.
FileDescriptor connect_blocking(const Endpoint& endpoint);

}  // namespace trainrun::testing
