#include "core/comm/gloo_mesh.h"

#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/store.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>

#include <csignal>
#include <optional>

namespace trainrun::comm {
namespace {

// Each piece has a deadline of its own, so a long transfer that makes progress is not taken for a hang.
constexpr std::size_t kPieceBytes = std::size_t{4} << 20;

// Gloo's view of the job's store.
class Rendezvous final : public gloo::rendezvous::Store {
 public:
  Rendezvous(const Network& network, const Roster& roster) : network_(network), roster_(roster) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    network_.store->set(full_key(key), std::string(data.begin(), data.end()));
  }

  std::vector<char> get(const std::string& key) override {
    // Each of Gloo's keys ends in the number of the member that sets it.
    last_writer_ = std::stoi(key.substr(key.find_last_not_of("0123456789") + 1));
    const std::string value =
        network_.store->get(full_key(key), roster_.job_ranks.at(last_writer_), network_.timeout);
    return {value.begin(), value.end()};
  }

  // Gloo goes on to get() each key that it waits for, and that does the waiting.
  void wait(const std::vector<std::string>& /*keys*/) override {}
  void wait(const std::vector<std::string>& /*keys*/, const std::chrono::milliseconds& /*timeout*/) override {
  }

  // The member to which Gloo is connecting.
  int last_writer() const { return last_writer_; }

 private:
  std::string full_key(const std::string& key) const {
    return fmt::format("comm/{}/gloo/{}", roster_.group, key);
  }

  const Network& network_;
  const Roster& roster_;
  int last_writer_ = 0;
};

// Gloo took its store by reference until 2025, and by shared pointer since.
template <typename Context>
void connect(Context& context, const std::shared_ptr<gloo::rendezvous::Store>& store,
             std::shared_ptr<gloo::transport::Device>& device) {
  if constexpr (requires { context.connectFullMesh(store, device); }) {
    context.connectFullMesh(store, device);
  } else {
    context.connectFullMesh(*store, device);
  }
}

std::shared_ptr<gloo::transport::Device> listen_on(const std::string& address) {
  try {
    return gloo::transport::tcp::CreateDevice(gloo::transport::tcp::attr(address.c_str()));
  } catch (const std::exception& error) {
    throw Error("cannot listen for other nodes on '{}', which must be an address of this machine: {}",
                address, error.what());
  }
}

// Gloo writes to its sockets in a way that raises SIGPIPE once the peer is gone.
void survive_broken_pipes() {
  struct sigaction action {};
  sigaction(SIGPIPE, nullptr, &action);
  if (action.sa_handler == SIG_DFL) std::signal(SIGPIPE, SIG_IGN);
}

}  // namespace

GlooMesh::GlooMesh(const Network& network, Roster roster) : roster_(std::move(roster)) {
  survive_broken_pipes();
  auto device = listen_on(network.address);
  const auto context = std::make_shared<gloo::rendezvous::Context>(roster_.self, roster_.size());
  context->setTimeout(network.timeout);
  const auto rendezvous = std::make_shared<Rendezvous>(network, roster_);
  try {
    connect(*context, rendezvous, device);
  } catch (const gloo::IoException& error) {
    throw PeerError(
        "rank {} at {} cannot connect to rank {} in group '{}'. Check that it is running, and that no "
        "firewall blocks TCP between the nodes: {}",
        network.rank, network.address, roster_.job_ranks[rendezvous->last_writer()], roster_.group,
        error.what());
  }
  context_ = context;
  waiter_ = std::make_unique<GlooWaiter>(*context_, static_cast<std::uint64_t>(Lane::spare), roster_,
                                         network.timeout);
}

// A message follows its size, so that a wrong one is an error and not a wait.
void GlooMesh::exchange(const Outgoing* outgoing, const Incoming* incoming) {
  std::optional<Transfers> sends;
  if (outgoing != nullptr) {
    sends.emplace(*this, Lane::messages, outgoing->call);
    sends->send(outgoing->peer, &outgoing->call.count, sizeof outgoing->call.count);
    sends->send(outgoing->peer, outgoing->data, outgoing->bytes());
  }
  if (incoming != nullptr) {
    std::int64_t size = 0;
    Transfers receives(*this, Lane::messages, incoming->call);
    receives.receive(incoming->peer, &size, sizeof size);
    receives.wait();
    roster_.check_message_size(incoming->peer, size, incoming->call);
    receives.receive(incoming->peer, incoming->data, incoming->bytes());
    receives.wait();
  }
  if (sends) sends->wait();
}

GlooMesh::Transfers::Transfers(const GlooMesh& mesh, Lane lane, const Call& call)
    : mesh_(mesh), lane_(lane), call_(call) {}

GlooMesh::Transfers::~Transfers() = default;

void GlooMesh::Transfers::send(int peer, const void* data, std::size_t bytes) {
  start(peer, static_cast<std::byte*>(const_cast<void*>(data)), bytes, true);
}

void GlooMesh::Transfers::receive(int peer, void* data, std::size_t bytes) {
  start(peer, static_cast<std::byte*>(data), bytes, false);
}

void GlooMesh::Transfers::start(int peer, std::byte* data, std::size_t bytes, bool sends) {
  for (std::size_t at = 0; at < bytes; at += kPieceBytes) {
    const std::size_t length = std::min(kPieceBytes, bytes - at);
    // Gloo would end the process over a piece that is longer than expected, so only equal ones can meet.
    const std::uint64_t slot = length << 8 | static_cast<std::uint64_t>(lane_);
    auto buffer = mesh_.context_->createUnboundBuffer(data + at, length);
    try {
      sends ? buffer->send(peer, slot) : buffer->recv(peer, slot);
    } catch (const gloo::IoException& error) {
      throw mesh_.roster_.lost(peer, call_, error.what());
    }
    pieces_.push_back({std::move(buffer), peer, sends});
  }
}

void GlooMesh::Transfers::wait() {
  for (const GlooTransfer& piece : pieces_) mesh_.waiter_->wait(piece, call_);
  pieces_.clear();
}

}  // namespace trainrun::comm
