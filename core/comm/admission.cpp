#include "core/comm/admission.h"

#include <algorithm>
#include <cerrno>

namespace trainrun {
namespace {

using std::chrono::steady_clock;

constexpr std::size_t kMostArrivals = 128;
constexpr std::chrono::seconds kTimeToBeAdmitted{30};
constexpr std::chrono::milliseconds kPauseBetweenCalls{20};

}  // namespace

// A new connection has room for all that an admission writes, so no write here waits.
void Visitor::answer(Verdict verdict) const { socket->write(std::as_bytes(std::span(&verdict, 1))); }

void Gate::watch(std::vector<pollfd>& polled) const {
  polled.push_back({listener_.get(), POLLIN});
  for (const Arrival& arrival : arrivals_) polled.push_back({arrival.visitor.socket->socket().get(), POLLIN});
}

// In a crowd, whoever has waited longest without showing the key makes room, or else whoever has waited
// longest. Half of the places are taken at a time, so that each caller is heard before it can be dropped.
void Gate::accept_waiting() {
  for (std::size_t count = 0; count < kMostArrivals / 2; ++count) {
    FileDescriptor socket = accept_from(listener_);
    if (!socket) return;
    if (arrivals_.size() == kMostArrivals) {
      const auto stranger = std::ranges::find_if(
          arrivals_, [](const Arrival& each) { return !each.visitor.socket->knows_the_key(); });
      arrivals_.erase(stranger != arrivals_.end() ? stranger : arrivals_.begin());
    }
    arrivals_.push_back(
        {{{}, std::make_unique<SecureSocket>(std::move(socket), SecureSocket::Side::listener, key_)},
         steady_clock::now() + kTimeToBeAdmitted});
  }
}

std::vector<Visitor> Gate::advance() {
  accept_waiting();
  std::vector<Visitor> visitors;
  for (auto arrival = arrivals_.begin(); arrival != arrivals_.end();) {
    auto& [claim, socket] = arrival->visitor;
    // A claim is one record, which arrives whole or not at all.
    const std::size_t heard =
        socket->shake_hands() ? socket->read(std::as_writable_bytes(std::span(&claim, 1))) : 0;
    const bool is_over = heard > 0 || socket->read_fault() != SecureSocket::Fault::none ||
                         steady_clock::now() > arrival->deadline;
    if (heard == sizeof claim) visitors.push_back(std::move(arrival->visitor));
    arrival = is_over ? arrivals_.erase(arrival) : std::next(arrival);
  }
  return visitors;
}

void Dial::watch(std::vector<pollfd>& polled) const {
  if (state_ != State::under_way || !socket_) return;
  polled.push_back(
      {socket_->socket().get(), static_cast<short>(stage_ == Stage::connecting ? POLLOUT : POLLIN)});
}

Dial::State Dial::advance() { return state_ = state_ == State::under_way ? try_to_advance() : state_; }

Dial::State Dial::call_again() {
  socket_.reset();
  next_call_ = steady_clock::now() + kPauseBetweenCalls;
  return State::under_way;
}

Dial::State Dial::try_to_advance() {
  if (!socket_) {
    if (steady_clock::now() < next_call_) return State::under_way;
    FileDescriptor socket = endpoint_.start_connecting();
    error_ = errno;
    if (!socket) return error_ == EAGAIN ? call_again() : State::unreachable;
    socket_ = std::make_unique<SecureSocket>(std::move(socket), SecureSocket::Side::caller, key_);
    stage_ = Stage::connecting;
  }
  if (stage_ == Stage::connecting) {
    if (pollfd entry{socket_->socket().get(), POLLOUT}; ::poll(&entry, 1, 0) <= 0) return State::under_way;
    error_ = connection_error(socket_->socket());
    if (error_ != 0) return error_ == ECONNRESET ? call_again() : State::unreachable;
    stage_ = Stage::shaking_hands;
  }
  if (stage_ == Stage::shaking_hands && socket_->shake_hands()) {
    socket_->write(std::as_bytes(std::span(&claim_, 1)));
    stage_ = Stage::awaiting_verdict;
  }
  Verdict verdict{};
  if (stage_ == Stage::awaiting_verdict && socket_->read(std::as_writable_bytes(std::span(&verdict, 1))) > 0)
    return verdict == Verdict::admitted ? State::admitted : State::refused;
  if (socket_->read_fault() == SecureSocket::Fault::forged) return State::wrong_key;
  const bool is_closed = socket_->read_fault() == SecureSocket::Fault::closed ||
                         socket_->write_fault() == SecureSocket::Fault::closed;
  return is_closed ? call_again() : State::under_way;
}

}  // namespace trainrun
