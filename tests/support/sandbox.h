#pragma once

#include <stdexcept>

#include "tests/support/launching.h"

namespace trainrun::testing {

// A machine of its own, as far as networks, mounts and its name go. It vanishes with its processes.
class Sandbox {
 public:
  Sandbox()
      : holder_({"unshare", "--net", "--mount", "--uts", "sh", "-c",
                 "ip link set lo up && echo up && exec sleep 300"}) {
    eventually([&] { return exists() || !is_running(holder_.pid()); });
  }
  bool exists() const { return !holder_.out().empty(); }
  pid_t pid() const { return holder_.pid(); }
  Words enter() const { return {"nsenter", "--net", "--mount", "--uts", "--target", std::to_string(pid())}; }

  ProcessResult try_to_run(const std::string& script) const {
    return run_process(enter() + Words{"sh", "-ec", script});
  }
  void run(const std::string& script) const {
    if (const ProcessResult result = try_to_run(script); result.status != 0)
      throw std::runtime_error(script + ": " + result.err);
  }

 private:
  Process holder_;
};

}  // namespace trainrun::testing
