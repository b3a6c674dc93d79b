#include "tests/support/wiretap.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <vector>

namespace trainrun::testing {
namespace {

FileDescriptor blocking(FileDescriptor socket) {
  ::fcntl(socket.get(), F_SETFL, 0);
  return socket;
}

}  // namespace

FileDescriptor connect_blocking(const Endpoint& endpoint) {
  FileDescriptor socket = endpoint.start_connecting();
  if (pollfd entry{socket.get(), POLLOUT}; socket) ::poll(&entry, 1, -1);
  return blocking(std::move(socket));
}

Wiretap::Wiretap(Endpoint listener)
    : listener_(std::move(listener)), thread_([this](const std::stop_token& stop) { relay(stop); }) {}

std::string Wiretap::heard() const {
  const std::lock_guard lock(mutex_);
  return heard_;
}

void Wiretap::flip_byte(std::size_t index) {
  const std::lock_guard lock(mutex_);
  flipped_ = heard_.size() + index;
}

// Sockets 2n and 2n + 1 are the two halves of a connection.
void Wiretap::relay(const std::stop_token& stop) {
  std::vector<FileDescriptor> sockets;
  while (!stop.stop_requested()) {
    if (cuts_.exchange(false)) sockets.clear();
    if (FileDescriptor caller = accept_from(entrance_)) {
      sockets.push_back(blocking(std::move(caller)));
      sockets.push_back(connect_blocking(listener_));
    }
    std::vector<pollfd> polled;
    polled.reserve(sockets.size());
    for (const FileDescriptor& socket : sockets) polled.push_back({socket.get(), POLLIN});
    ::poll(polled.data(), polled.size(), 5);
    for (std::size_t index = 0; index < polled.size(); ++index) {
      if (polled[index].revents != 0 && !pass_on(sockets[index].get(), sockets[index ^ 1].get())) {
        sockets[index] = {};
        sockets[index ^ 1] = {};
      }
    }
  }
}

bool Wiretap::pass_on(int from, int to) {
  std::string block(1 << 14, '\0');
  const ssize_t count = ::recv(from, block.data(), block.size(), 0);
  if (count <= 0) return false;
  block.resize(count);
  {
    const std::lock_guard lock(mutex_);
    if (flipped_ >= heard_.size() && flipped_ - heard_.size() < block.size())
      block[flipped_ - heard_.size()] ^= 1;
    heard_ += block;
  }
  return ::send(to, block.data(), block.size(), MSG_NOSIGNAL) == count;
}

}  // namespace trainrun::testing
