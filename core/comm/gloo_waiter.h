#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "core/comm/call.h"

namespace gloo {
class Context;
namespace transport {
class UnboundBuffer;
}
}  // namespace gloo

namespace trainrun::comm {

// A send or a receive that Gloo has been given.
struct GlooTransfer {
  std::unique_ptr<gloo::transport::UnboundBuffer> buffer;
  int peer = 0;
  bool sends = false;
};

// Waits for Gloo's transfers. When a connection breaks, Gloo tells the transfers that have not begun, but not
// one that is half done. So each connection has a receive that never begins, and every wait is interrupted
// now and then to look at it.
class GlooWaiter {
 public:
  // Nothing else may use `spare_slot`.
  GlooWaiter(gloo::Context& context, std::uint64_t spare_slot, const Roster& roster,
             std::chrono::milliseconds timeout);
  ~GlooWaiter();

  // Throws a PeerError if the peer ends or is late. Several threads may wait at once.
  void wait(const GlooTransfer& transfer, const Call& call);

 private:
  bool wait_for_a_while(const GlooTransfer& transfer, std::chrono::milliseconds limit);
  bool is_connected(int peer);
  void interrupt_waits(const std::stop_token& stop);

  const Roster& roster_;
  std::chrono::milliseconds timeout_;
  char never_received_ = 0;
  std::mutex mutex_;
  std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> sentinels_;  // null once disconnected
  std::vector<const GlooTransfer*> waiting_;
  std::jthread interrupter_;
};

}  // namespace trainrun::comm
