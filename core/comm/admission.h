#pragma once

#include <poll.h>

#include <chrono>
#include <list>
#include <memory>
#include <vector>

#include "core/comm/secure_socket.h"
#include "core/comm/sockets.h"

// How every connection between a job's processes begins: the TLS handshake, then the caller's claim of who it
// is, then the listener's verdict. Nothing here blocks. The owner polls what watch() adds, and then advances.

namespace trainrun {

struct Claim {
  std::int64_t member = 0;
  std::uint64_t purpose = 0;
};

enum class Verdict : std::uint8_t { admitted, refused };

// A caller that holds the key.
struct Visitor {
  Claim claim;
  std::unique_ptr<SecureSocket> socket;

  void answer(Verdict verdict) const;
};

// A listener that drops everyone without the key, however many they are.
class Gate {
 public:
  Gate(FileDescriptor listener, std::string key) : listener_(std::move(listener)), key_(std::move(key)) {}

  Endpoint endpoint() const { return Endpoint(listener_); }
  void watch(std::vector<pollfd>& polled) const;
  // Call it now and then even if nothing is ready, so that silent callers are dropped.
  std::vector<Visitor> advance();

 private:
  struct Arrival {
    Visitor visitor;
    std::chrono::steady_clock::time_point deadline;
  };

  void accept_waiting();

  FileDescriptor listener_;
  std::string key_;
  std::list<Arrival> arrivals_;
};

// One attempt to be admitted at a gate. If the gate is so crowded that it drops the call, it calls again.
class Dial {
 public:
  enum class State : std::uint8_t { under_way, admitted, refused, wrong_key, unreachable };

  Dial(Endpoint endpoint, std::string key, Claim claim)
      : endpoint_(std::move(endpoint)), key_(std::move(key)), claim_(claim) {}

  void watch(std::vector<pollfd>& polled) const;
  // Call it first, and at least every few tens of milliseconds.
  State advance();
  // The errno that made it unreachable.
  int error() const { return error_; }
  std::unique_ptr<SecureSocket> take_socket() { return std::move(socket_); }

 private:
  enum class Stage : std::uint8_t { connecting, shaking_hands, awaiting_verdict };

  State try_to_advance();
  State call_again();

  Endpoint endpoint_;
  std::string key_;
  Claim claim_;
  State state_ = State::under_way;
  Stage stage_ = Stage::connecting;
  std::unique_ptr<SecureSocket> socket_;
  std::chrono::steady_clock::time_point next_call_;
  int error_ = 0;
};

}  // namespace trainrun
