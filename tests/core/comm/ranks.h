#pragma once

#include <chrono>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "core/comm/network.h"

namespace trainrun::testing {

// Runs each call at once or, if `deferred`, at the next synchronisation. A host group needs nothing else.
class CallStream final : public Stream {
 public:
  explicit CallStream(bool deferred = false) : deferred_(deferred) {}

  void call(std::function<void()> function) override;
  void synchronize() override;

  void launch(Kernel& /*kernel*/, void* const* /*buffers*/) override { unsupported(); }
  void copy(void* /*target*/, const void* /*source*/, std::size_t /*bytes*/) override { unsupported(); }
  void zero(void* /*target*/, std::size_t /*bytes*/) override { unsupported(); }
  void record(Event& /*event*/) override { unsupported(); }
  void wait(Event& /*event*/) override { unsupported(); }

 private:
  static void unsupported();

  bool deferred_;
  std::vector<std::function<void()>> pending_;
};

struct Job {
  std::vector<int> node_of_rank;
  // The ranks that are not expected to finish. They are killed once the others have.
  std::set<int> victims;
};

// Runs `body` in a process for each rank, and fails the test if it fails or throws in any of them.
void run_ranks(const Job& job, const std::function<void(Network&)>& body);

std::unique_ptr<Communicator> connect_everyone(const Network& network);

// Returns when every rank has called it with this name. It goes through the store, not through a group.
void meet(const Network& network, const std::string& name);

// Names a test after its layout: {0, 0, 1} is "nodes_001".
std::string layout_name(const std::vector<int>& node_of_rank);

}  // namespace trainrun::testing
