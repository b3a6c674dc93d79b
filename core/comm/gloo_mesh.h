#pragma once

#include <memory>
#include <vector>

#include "core/comm/gloo_waiter.h"
#include "core/comm/network.h"
#include "core/comm/transport.h"

namespace trainrun::comm {

// Gloo's TCP connections between all members of a group.
class GlooMesh final : public Messenger {
 public:
  // Transfers in one lane, from one member to another, are matched in order.
  enum class Lane : std::uint8_t { messages, collectives, spare };

  // Sends and receives that are under way together, on behalf of `call`. Empty ones are left out.
  class Transfers {
   public:
    Transfers(const GlooMesh& mesh, Lane lane, const Call& call);
    ~Transfers();

    void send(int peer, const void* data, std::size_t bytes);
    void receive(int peer, void* data, std::size_t bytes);
    // Waits in the order of the calls above. The object can then be used again.
    void wait();

   private:
    void start(int peer, std::byte* data, std::size_t bytes, bool sends);

    const GlooMesh& mesh_;
    Lane lane_;
    Call call_;
    std::vector<GlooTransfer> pieces_;
  };

  // Returns when every member is connected.
  GlooMesh(const Network& network, Roster roster);

  const Roster& roster() const { return roster_; }
  void exchange(const Outgoing* outgoing, const Incoming* incoming) override;

 private:
  Roster roster_;
  std::shared_ptr<gloo::Context> context_;
  std::unique_ptr<GlooWaiter> waiter_;
};

// Collectives among some `members` of the mesh, this one included, numbered by their place in that list.
std::unique_ptr<Collectives> make_gloo_collectives(const GlooMesh& mesh, std::vector<int> members);

}  // namespace trainrun::comm
