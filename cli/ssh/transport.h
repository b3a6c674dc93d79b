#pragma once

#include <memory>

#include "cli/ssh/target.h"

namespace trainrun {

struct Upload {
  std::filesystem::path source;
  std::string target;
};

// A way to reach one host. Failures are Errors that say what to do about them.
class SshTransport {
 public:
  virtual ~SshTransport() = default;
  // Runs `sh`, whose standard input and output the socket leads to. To be called once.
  virtual FileDescriptor open_shell() = 0;
  // Why the shell has ended, from what it or the connection last said.
  virtual std::string explain_end() = 0;
  // Over SFTP.
  virtual void upload(const std::vector<Upload>& files) = 0;
};

// It gives way to the system's ssh where libssh cannot do as that would.
std::unique_ptr<SshTransport> make_libssh_transport(const TopologyNode& node, const LaunchSettings& settings);
std::unique_ptr<SshTransport> make_system_ssh_transport(SshTarget target);
inline std::unique_ptr<SshTransport> make_system_ssh_transport(const TopologyNode& node,
                                                               const LaunchSettings& settings) {
  return make_system_ssh_transport(resolve_ssh_target(node, settings));
}

}  // namespace trainrun
