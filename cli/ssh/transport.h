#pragma once

#include <memory>

#include "cli/job.h"

namespace trainrun {

// Short enough that a host which cannot be reached is reported within 10 seconds.
inline constexpr std::chrono::seconds kLoginTimeout{8};

struct Upload {
  std::filesystem::path source;
  std::string target;
};

// A way to reach one host. Failures are Errors that say what to do about them.
class SshTransport {
 public:
  virtual ~SshTransport() = default;
  // Logs in and runs `sh`, whose standard input and output the socket leads to. To be called once.
  virtual FileDescriptor open_shell() = 0;
  // Why the shell has ended, from what it or the connection last said.
  virtual std::string explain_end() = 0;
  // Over SFTP.
  virtual void upload(const std::vector<Upload>& files) = 0;
};

std::unique_ptr<SshTransport> make_libssh_transport(const TopologyNode& node, const LaunchSettings& settings);
std::unique_ptr<SshTransport> make_system_ssh_transport(const TopologyNode& node,
                                                        const LaunchSettings& settings);

// Both transports give the same advice for the same fault.
namespace ssh_fault {

inline constexpr std::string_view kUnknownKey =
    "unknown host key. If you trust the network, pass --accept-new-host-keys once; otherwise add the key to "
    "known_hosts yourself.";
inline constexpr std::string_view kChangedKey =
    "the host key has changed, so this may be another machine. If the host was reinstalled, remove its old "
    "key "
    "with 'ssh-keygen -R'.";
inline constexpr std::string_view kRevokedKey =
    "the host key is revoked in known_hosts. The host needs a new key.";
inline constexpr std::string_view kLoginRefused =
    "login refused. Add your public key to authorized_keys there, or set 'user' and 'identity'. A key with a "
    "passphrase must be in ssh-agent, and a certificate needs 'launch: {ssh: system}'.";
inline constexpr std::string_view kPortClosed =
    "connection refused: nothing listens on its SSH port. Start sshd there, or set 'port'.";

}  // namespace ssh_fault
}  // namespace trainrun
