#include "core/comm/gloo_waiter.h"

#include <gloo/common/error.h>
#include <gloo/context.h>
#include <gloo/transport/unbound_buffer.h>

#include <condition_variable>

#include "core/base/activity.h"
#include "core/comm/patience.h"

namespace trainrun::comm {
namespace {

// Gloo's own deadline closes every connection and hides who was late.
constexpr std::chrono::hours kNever(24 * 365);

}  // namespace

GlooWaiter::GlooWaiter(gloo::Context& context, std::uint64_t spare_slot, const Roster& roster,
                       std::chrono::milliseconds timeout)
    : roster_(roster), timeout_(timeout), sentinels_(roster.size()) {
  for (int peer = 0; peer < roster.size(); ++peer) {
    if (peer == roster.self) continue;
    sentinels_[peer] = context.createUnboundBuffer(&never_received_, 1);
    try {
      sentinels_[peer]->recv(peer, spare_slot);
    } catch (const gloo::IoException&) {
      sentinels_[peer].reset();  // No fault yet: this member may never need that one.
    }
  }
  interrupter_ = std::jthread([this](const std::stop_token& stop) { interrupt_waits(stop); });
}

GlooWaiter::~GlooWaiter() = default;

void GlooWaiter::wait(const GlooTransfer& transfer, const Call& call) {
  const auto describe = [&] { return roster_.describe_wait(transfer.peer, call); };
  const activity::Wait wait(std::cref(describe));
  Patience patience(timeout_);
  bool connected = true;
  try {
    // The transfer may have finished just before the connection closed, so look once more afterwards.
    while (!wait_for_a_while(transfer, connected ? kNever : std::chrono::milliseconds(1))) {
      connected = is_connected(transfer.peer);
      if (connected && patience.has_run_out()) throw roster_.late(transfer.peer, call, timeout_);
    }
  } catch (const gloo::IoException& error) {
    throw roster_.lost(transfer.peer, call, connected ? error.what() : "its connection closed");
  }
  activity::advance();
}

// Returns false if it was interrupted, and throws after `limit`.
bool GlooWaiter::wait_for_a_while(const GlooTransfer& transfer, std::chrono::milliseconds limit) {
  const auto sign_off = [this](const GlooTransfer* finished) {
    const std::lock_guard lock(mutex_);
    std::erase(waiting_, finished);
  };
  const std::unique_ptr<const GlooTransfer, decltype(sign_off)> listing(&transfer, sign_off);
  {
    const std::lock_guard lock(mutex_);
    waiting_.push_back(&transfer);
  }
  return transfer.sends ? transfer.buffer->waitSend(limit) : transfer.buffer->waitRecv(limit);
}

bool GlooWaiter::is_connected(int peer) {
  const std::lock_guard lock(mutex_);
  auto& sentinel = sentinels_[peer];
  if (!sentinel) return false;
  try {
    // A wait that is aborted beforehand only reports any error.
    sentinel->abortWaitRecv();
    sentinel->waitRecv(kNever);
  } catch (const gloo::IoException&) {
    sentinel.reset();
  }
  return sentinel != nullptr;
}

void GlooWaiter::interrupt_waits(const std::stop_token& stop) {
  std::condition_variable_any sleep;
  std::unique_lock lock(mutex_);
  while (!sleep.wait_for(lock, stop, Patience::kNap, [&] { return stop.stop_requested(); })) {
    for (const GlooTransfer* transfer : waiting_) {
      transfer->sends ? transfer->buffer->abortWaitSend() : transfer->buffer->abortWaitRecv();
    }
  }
}

}  // namespace trainrun::comm
