#include "cli/system/events.h"

#include <fcntl.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>

#include "cli/system/process.h"

namespace trainrun {
namespace {

std::atomic<int> signal_pipe = -1;

void queue_signal(int signal) {
  const int saved = errno;
  const auto byte = static_cast<unsigned char>(signal);
  std::ignore = ::write(signal_pipe, &byte, 1);
  errno = saved;
}

}  // namespace

void Poller::watch(int fd, short events, std::function<void()> on_ready) {
  entries_.push_back({.fd = fd, .events = events});
  handlers_.push_back(std::move(on_ready));
}

void Poller::watch(Channel& channel, std::function<void()> on_readable) {
  if (channel.ended()) return;
  if (channel.unsent_bytes() > 0) watch(channel.output_fd(), POLLOUT, [&channel] { channel.flush(); });
  watch(channel.input_fd(), POLLIN, std::move(on_readable));
}

void Poller::wait_until(Clock::time_point deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
  const int timeout = static_cast<int>(std::clamp<std::int64_t>(left, 0, INT_MAX));
  if (::poll(entries_.data(), entries_.size(), timeout) <= 0) return;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    if (entries_[i].revents != 0) handlers_[i]();
  }
}

SignalQueue::SignalQueue(const std::vector<int>& signals) : pipe_(make_pipe()) {
  ::fcntl(pipe_.second.get(), F_SETFL, O_NONBLOCK);
  signal_pipe = pipe_.second.get();
  struct sigaction action = {};
  action.sa_handler = queue_signal;
  action.sa_flags = SA_RESTART;
  for (const int signal : signals) {
    struct sigaction before = {};
    ::sigaction(signal, nullptr, &before);
    if (signal == SIGHUP && before.sa_handler == SIG_IGN) continue;  // under nohup
    ::sigaction(signal, &action, nullptr);
    replaced_.emplace_back(signal, before);
  }
}

SignalQueue::~SignalQueue() {
  for (const auto& [signal, before] : replaced_) ::sigaction(signal, &before, nullptr);
}

int SignalQueue::take() const {
  unsigned char signal = 0;
  return ::read(fd(), &signal, 1) == 1 ? signal : 0;
}

}  // namespace trainrun
