#include "core/serving/message_channel.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <thread>
#include <zmq.hpp>

#include "core/base/error.h"
#include "core/base/hash.h"
#include "core/comm/patience.h"
#include "core/control/wire.h"

namespace trainrun {
namespace {

namespace option = zmq::sockopt;
using Frames = std::vector<zmq::message_t>;

constexpr std::size_t kKeyBytes = 32;
constexpr std::size_t kKeyCharacters = 40;
constexpr int kFarewellMs = 10000;

struct KeyPair {
  std::string open = std::string(kKeyCharacters, ' ');
  std::string secret = open;

  static KeyPair make() {
    KeyPair pair;
    if (zmq_curve_keypair(pair.open.data(), pair.secret.data()) != 0)
      throw Error("this ZeroMQ cannot encrypt. Install one that is built with libsodium.");
    return pair;
  }
  static auto fields(auto& m) { return std::tie(m.open, m.secret); }
};

// What a server puts in the store.
struct Invitation {
  static constexpr std::uint8_t kType = 0;
  // On its own node, where the cipher would only cost time, a password does.
  std::string local_endpoint;
  std::string password;
  std::string network_endpoint;
  std::string server_key;
  KeyPair guest;
  static auto fields(auto& m) {
    return std::tie(m.local_endpoint, m.password, m.network_endpoint, m.server_key, m.guest);
  }
};

std::string key_in_store(int server) { return fmt::format("server/{}", server); }

// Empty if no message is waiting.
Frames receive_frames(zmq::socket_t& socket, zmq::recv_flags flags) {
  Frames frames;
  do {
    if (!socket.recv(frames.emplace_back(), flags)) return {};
  } while (frames.back().more());
  return frames;
}

// Answers ZeroMQ's questions about each new connection (RFC 27) until the context closes. The last frame of a
// question is the password or the guest's public key.
void keep_gate(zmq::socket_t gate, const Invitation& invitation) {
  std::string guest(kKeyBytes, ' ');
  zmq_z85_decode(reinterpret_cast<std::uint8_t*>(guest.data()), invitation.guest.open.c_str());
  while (true) {
    try {
      const Frames question = receive_frames(gate, zmq::recv_flags::none);
      const std::string_view mechanism = question.at(5).to_string_view();
      const std::string_view proof = question.back().to_string_view();
      const bool admitted =
          (mechanism == "PLAIN" && proof == invitation.password) || (mechanism == "CURVE" && proof == guest);
      for (const std::string_view frame : std::initializer_list<std::string_view>{
               "1.0", question[1].to_string_view(), admitted ? "200" : "400", "", ""}) {
        gate.send(zmq::buffer(frame), zmq::send_flags::sndmore);
      }
      gate.send(zmq::message_t(), zmq::send_flags::none);
    } catch (const zmq::error_t& error) {
      if (error.num() != EINTR) return;
    }
  }
}

}  // namespace

struct MessageChannel::Sockets {
  int self;
  int workers;
  std::vector<int> nodes;

  zmq::context_t context;
  std::jthread gatekeeper;
  // One for each server. A server then has those on which it listens: for its own node, and for the others.
  std::vector<zmq::socket_t> sockets;
  std::vector<zmq::pollitem_t> polled;
  std::size_t turn = 0;

  std::mutex mutex;
  Frames received;
  std::vector<std::uint64_t> aligned;

  ~Sockets() { context.shutdown(); }

  int servers() const { return static_cast<int>(nodes.size()) - workers; }

  zmq::socket_t& open(int index, zmq::socket_type type) {
    zmq::socket_t& socket = sockets.at(index) = zmq::socket_t(context, type);
    // A strategy's protocol bounds what is in flight; a limit here would drop messages.
    socket.set(option::sndhwm, 0);
    socket.set(option::rcvhwm, 0);
    socket.set(option::linger, 0);
    socket.set(option::maxmsgsize, std::int64_t{kMaxMessageBytes + 4096});
    // A worker's replacement takes over its name.
    if (type == zmq::socket_type::router) socket.set(option::router_handover, true);
    polled.push_back({socket.handle(), 0, ZMQ_POLLIN, 0});
    return socket;
  }

  Invitation listen(const std::string& address) {
    const KeyPair own = KeyPair::make();
    Invitation invitation{fmt::format("ipc://@trainrun-{:x}", hash_bytes(KeyPair::make().open)),
                          KeyPair::make().secret, "", own.open, KeyPair::make()};
    zmq::socket_t gate(context, zmq::socket_type::rep);
    gate.set(option::linger, 0);
    gate.bind("inproc://zeromq.zap.01");
    gatekeeper = std::jthread(keep_gate, std::move(gate), invitation);

    zmq::socket_t& local = open(servers(), zmq::socket_type::router);
    local.set(option::plain_server, true);
    local.bind(invitation.local_endpoint);
    if (std::ranges::count(nodes, nodes[self]) == std::ssize(nodes)) return invitation;
    zmq::socket_t& remote = open(servers() + 1, zmq::socket_type::router);
    remote.set(option::curve_server, true);
    remote.set(option::curve_secretkey, own.secret);
    remote.bind(fmt::format("tcp://{}:*", address));
    invitation.network_endpoint = remote.get(option::last_endpoint);
    return invitation;
  }

  void connect(int server, const Invitation& invitation) {
    zmq::socket_t& socket = open(server, zmq::socket_type::dealer);
    socket.set(option::routing_id, std::to_string(self));
    if (nodes[workers + server] == nodes[self]) {
      socket.set(option::plain_username, "rank");
      socket.set(option::plain_password, invitation.password);
      return socket.connect(invitation.local_endpoint);
    }
    socket.set(option::curve_serverkey, invitation.server_key);
    socket.set(option::curve_publickey, invitation.guest.open);
    socket.set(option::curve_secretkey, invitation.guest.secret);
    socket.connect(invitation.network_endpoint);
  }

  // The sockets take turns, so that none can starve the others.
  std::optional<Message> take_waiting() {
    for (std::size_t tries = 0; tries < sockets.size(); ++tries) {
      const auto index = static_cast<int>(turn++ % sockets.size());
      if (!sockets[index]) continue;
      received = receive_frames(sockets[index], zmq::recv_flags::dontwait);
      if (received.empty()) continue;
      const std::string name = index < servers() ? std::to_string(workers + index) : received[0].to_string();
      const int sender = std::atoi(name.c_str());
      // ZeroMQ renames a connection that has been taken over.
      if (name != std::to_string(sender) || sender < 0 || sender >= std::ssize(nodes)) continue;
      return Message{sender, received.size() > 2, aligned_bytes(received.back())};
    }
    return std::nullopt;
  }

  Bytes aligned_bytes(const zmq::message_t& frame) {
    if (frame.empty() || reinterpret_cast<std::uintptr_t>(frame.data()) % sizeof(std::uint64_t) == 0)
      return {frame.data<std::byte>(), frame.size()};
    aligned.resize(frame.size() / sizeof(std::uint64_t) + 1);
    return {static_cast<std::byte*>(std::memcpy(aligned.data(), frame.data(), frame.size())), frame.size()};
  }
};

MessageChannel::MessageChannel(const Network& network, const std::vector<int>& nodes)
    : sockets_(new Sockets{network.rank, network.size(), nodes}) {
  Sockets& all = *sockets_;
  all.sockets.resize(all.servers() + 2);
  const int own = all.self - all.workers;
  if (own >= 0) network.store->set(key_in_store(own), pack(all.listen(network.address)).payload);
  for (int server = 0; server < all.servers(); ++server) {
    if (server == own) continue;
    const std::string invitation =
        network.store->get(key_in_store(server), all.workers + server, network.timeout);
    all.connect(server, unpack<Invitation>({Invitation::kType, invitation}));
  }
}

MessageChannel::~MessageChannel() = default;

void MessageChannel::post(int peer, Bytes head, Bytes body) {
  Sockets& all = *sockets_;
  if (peer == all.self || std::max(peer, all.self) < all.workers)
    throw Error("peer {} cannot post to peer {}: one of two different ends must be a server.", all.self,
                peer);
  if (head.size() + body.size() > kMaxMessageBytes) {
    throw Error("a message of {} MiB is past the limit of {}. Add servers, or lower 'train.batch_size'.",
                (head.size() + body.size()) >> 20, kMaxMessageBytes >> 20);
  }
  zmq::message_t message(head.size() + body.size());
  std::ranges::copy(body, std::ranges::copy(head, message.data<std::byte>()).out);

  const std::lock_guard lock(all.mutex);
  const bool to_worker = peer < all.workers;
  zmq::socket_t& socket =
      all.sockets[to_worker ? all.servers() + (all.nodes[peer] == all.nodes[all.self] ? 0 : 1)
                            : peer - all.workers];
  if (to_worker) socket.send(zmq::message_t(std::to_string(peer)), zmq::send_flags::sndmore);
  // A connection that was refused takes nothing more, and whoever waits for an answer says so.
  socket.send(message, zmq::send_flags::dontwait);
}

std::optional<MessageChannel::Message> MessageChannel::receive(std::chrono::milliseconds timeout) {
  const std::lock_guard lock(sockets_->mutex);
  const auto nap = std::min(timeout, duration_cast<std::chrono::milliseconds>(comm::Patience::kNap));
  for (comm::Patience patience(timeout);;) {
    if (const std::optional<Message> message = sockets_->take_waiting()) return message;
    if (patience.has_run_out()) return std::nullopt;
    // An interruption only ends the nap early.
    zmq_poll(sockets_->polled.data(), static_cast<int>(sockets_->polled.size()), nap.count());
  }
}

// An order has one more frame.
void MessageChannel::order_servers(Bytes order) {
  for (int server = 0; server < sockets_->servers(); ++server) {
    sockets_->sockets[server].send(zmq::message_t(), zmq::send_flags::sndmore | zmq::send_flags::dontwait);
    post(sockets_->workers + server, order, {});
  }
}

void MessageChannel::dismiss_servers() {
  for (int server = 0; server < sockets_->servers(); ++server) {
    sockets_->sockets[server].set(option::linger, kFarewellMs);
    post(sockets_->workers + server, {}, {});
  }
}

}  // namespace trainrun
