#include "cli/agent/probe.h"

#include <sys/socket.h>

#include <list>

#include "cli/system/events.h"
#include "core/comm/sockets.h"

namespace trainrun {
namespace {

// Long enough for one lost SYN to be sent again.
constexpr auto kProbeTimeout = std::chrono::milliseconds(2500);
constexpr std::size_t kMaxVisitors = 512;

struct Conversation {
  FileDescriptor socket;
  std::string heard;
  bool has_spoken = false;

  // False once the other side has hung up.
  bool listen() {
    char block[64];
    const ssize_t count = ::read(socket.get(), block, sizeof block);
    if (count > 0) heard.append(block, count);
    return count > 0 || (count < 0 && errno == EAGAIN);
  }

  void say(std::string_view words) {
    // A reset on closing leaves no TIME_WAIT, which would keep a launched command from binding the port.
    const linger reset{.l_onoff = 1, .l_linger = 0};
    ::setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    ::send(socket.get(), words.data(), words.size(), MSG_NOSIGNAL);
    has_spoken = true;
  }
};

// Takes the next step of a probe. Returns its result once there is one.
std::optional<std::string> advance(Conversation& call, const ProbeTarget& target) {
  if (!call.has_spoken) {
    if (const int error = connection_error(call.socket)) return std::strerror(error);
    call.say(target.knock);
    return std::nullopt;
  }
  if (call.listen() && call.heard.size() < target.reply.size()) return std::nullopt;
  return call.heard == target.reply ? "" : "something else answers there";
}

}  // namespace

ProbeListener::ProbeListener(ProbeTarget self)
    : self_(std::move(self)), socket_(listen_on(self_.address, self_.port)), stop_(make_socket_pair()) {
  if (!socket_) throw Error("cannot listen on port {}.", self_.port);
  thread_ = std::thread([this] { serve(); });
}

ProbeListener::~ProbeListener() {
  stop_.first = {};
  thread_.join();
}

void ProbeListener::serve() const {
  std::list<Conversation> visitors;
  for (bool stopped = false; !stopped;) {
    Poller poller;
    poller.watch(stop_.second.get(), POLLIN, [&] { stopped = true; });
    poller.watch(socket_.get(), POLLIN, [&] { visitors.push_back({accept_from(socket_)}); });
    for (Conversation& visitor : visitors) {
      poller.watch(visitor.socket.get(), POLLIN, [this, &visitor] {
        const bool still_there = visitor.listen();
        if (still_there && visitor.heard == self_.knock) {
          visitor.say(self_.reply);
        } else if (!still_there || visitor.heard.size() >= self_.knock.size()) {
          visitor.socket = {};
        }
      });
    }
    poller.wait_until(Clock::now() + kForever);
    visitors.remove_if([](const Conversation& visitor) { return !visitor.socket; });
    if (visitors.size() > kMaxVisitors) visitors.pop_front();
  }
}

std::vector<std::string> probe(const std::vector<ProbeTarget>& targets) {
  std::vector<std::string> failures(targets.size(), "no answer; a firewall may drop the packets");
  std::vector<Conversation> calls(targets.size());
  for (std::size_t i = 0; i < targets.size(); ++i) {
    calls[i].socket = Endpoint(targets[i].address, targets[i].port).start_connecting();
    if (!calls[i].socket) failures[i] = std::strerror(errno);
  }
  const auto deadline = Clock::now() + kProbeTimeout;
  for (bool waiting = true; waiting && Clock::now() < deadline;) {
    Poller poller;
    waiting = false;
    for (std::size_t i = 0; i < targets.size(); ++i) {
      if (!calls[i].socket) continue;
      waiting = true;
      poller.watch(calls[i].socket.get(), calls[i].has_spoken ? POLLIN : POLLOUT, [&, i] {
        if (const std::optional<std::string> result = advance(calls[i], targets[i])) {
          failures[i] = *result;
          calls[i].socket = {};
        }
      });
    }
    if (waiting) poller.wait_until(deadline);
  }
  return failures;
}

}  // namespace trainrun
