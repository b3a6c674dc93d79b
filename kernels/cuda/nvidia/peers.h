#pragma once

#include <nccl.h>

#include <chrono>
#include <functional>
#include <list>
#include <string>
#include <vector>

#include "kernels/accelerator.h"

namespace trainrun::cuda {

struct Connection {
  ncclComm_t comm = nullptr;
  std::vector<int> others;  // their ranks in the job
  std::chrono::milliseconds timeout{};
  const char* last_call = "connecting";
};

// A GPU's NCCL communicators. Whatever the GPU does may be waiting for another rank, so every wait for it
// goes through here.
class Peers {
 public:
  Peers() = default;
  Peers(const Peers&) = delete;
  Peers& operator=(const Peers&) = delete;
  ~Peers();

  Connection& connect(const GroupRendezvous& group);
  // Waits until a call's work is on its stream: a non-blocking communicator may return before that.
  void finish_call(Connection& connection, ncclResult_t status);
  // Polls. Throws if a communicator fails, or at its deadline.
  void wait_until(const std::function<bool()>& done);

  // After a failure the GPU may never become idle, and to free memory or to abort a communicator waits for
  // that. So all is left to the end of the process, which can first report the cause.
  // A GPU without peers waits for nobody, and a program may go on to use it again.
  void abandon() { abandoned_ = !connections_.empty(); }
  bool abandoned() const { return abandoned_; }

 private:
  [[noreturn]] void fail(const Connection& connection, ncclResult_t status);
  [[noreturn]] void time_out();
  bool is_ready(const Connection& connection);

  std::list<Connection> connections_;
  bool abandoned_ = false;
};

}  // namespace trainrun::cuda
