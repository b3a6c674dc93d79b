#pragma once

#include "tests/support/launching.h"

namespace trainrun::testing {

// A port on loopback that was free a moment ago.
int free_port();
// Makes the key `path` and returns its public half.
std::string make_key(const std::filesystem::path& path);

// A real sshd with keys of its own, and a cache folder for trainrun.
class SshServer {
 public:
  // `wrapper` runs the server, in a namespace perhaps; `settings` are further lines of sshd_config.
  explicit SshServer(std::string address = "127.0.0.1", const Words& wrapper = {},
                     const std::string& settings = "");

  // Its entry in `nodes`, with further keys such as "workers: 2".
  std::string node(const std::string& more = "") const;
  std::string name() const;
  int port() const { return port_; }
  pid_t pid() const { return server_->pid(); }
  std::filesystem::path path(const std::string& name) const { return folder_ / name; }
  // A line of known_hosts that gives this server the key.
  std::string known_as(const std::string& public_key) const;
  // Its known_hosts, identity, identity.pub, host_key.pub and authorized_keys, among others.
  void write(const std::string& name, const std::string& content) const { folder_.write(name, content); }

 private:
  TempDir folder_;
  std::string address_;
  int port_ = 0;
  std::optional<Process> server_;
};

// A job file with these nodes, which reads no SSH configuration of the user's.
std::string topology_of(const Words& nodes);

}  // namespace trainrun::testing
