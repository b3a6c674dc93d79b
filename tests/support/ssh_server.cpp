#include "tests/support/ssh_server.h"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <cstdlib>

#include "core/base/file_descriptor.h"

namespace trainrun::testing {
namespace {

// The processes that come by SSH report to the same folder as all others.
std::string sanitizer_settings() {
  std::string settings;
  for (const char* name : {"ASAN_OPTIONS", "UBSAN_OPTIONS"}) {
    if (const char* value = std::getenv(name)) settings += fmt::format(" \"{}={}\"", name, value);
  }
  return settings;
}

}  // namespace

int free_port() {
  const FileDescriptor socket(::socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (::bind(socket.get(), generic, size) != 0 || ::getsockname(socket.get(), generic, &size) != 0) {
    throw std::runtime_error("no port is free");
  }
  return ntohs(address.sin_port);
}

std::string make_key(const std::filesystem::path& path) {
  run_process({"ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path});
  return read_text(path.string() + ".pub");
}

SshServer::SshServer(std::string address, const Words& wrapper, const std::string& settings)
    : address_(std::move(address)) {
  const std::string host_key = make_key(path("host_key"));
  write("authorized_keys", make_key(path("identity")));
  write("sshd_config", fmt::format(R"({1}
ListenAddress {2}
HostKey {0}/host_key
AuthorizedKeysFile {0}/authorized_keys
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
Subsystem sftp internal-sftp
SetEnv HOME={0}{3}
)",
                                   folder_.path().string(), settings, address_, sanitizer_settings()));
  // As root, sshd insists on the folder that its service would have made.
  if (::getuid() == 0) std::filesystem::create_directories("/run/sshd");

  const auto is_listening = [&] { return server_->err().find("Server listening") != std::string::npos; };
  // Another test may take the port first.
  for (int attempt = 0; !server_ || !is_listening(); ++attempt) {
    if (attempt == 3) throw std::runtime_error("sshd does not start: " + server_->err());
    port_ = free_port();
    server_.emplace(wrapper + Words{"/usr/sbin/sshd", "-D", "-e", "-f", path("sshd_config"), "-p",
                                    std::to_string(port_)});
    eventually([&] { return is_listening() || !is_running(server_->pid()); });
  }
  write("known_hosts", known_as(host_key));
}

std::string SshServer::name() const { return fmt::format("{}:{}", address_, port_); }

std::string SshServer::known_as(const std::string& public_key) const {
  return fmt::format("[{}]:{} {}", address_, port_, public_key);
}

std::string SshServer::node(const std::string& more) const {
  return fmt::format(
      "{{host: {1}, port: {2}, identity: {0}/identity, known_hosts: {0}/known_hosts, cache_dir: {0}/cache, "
      "{3}}}",
      folder_.path().string(), address_, port_, more);
}

std::string topology_of(const Words& nodes) {
  std::string text = "launch: {ssh_config: /dev/null, grace_period: 0.2}\nnodes:\n";
  for (const std::string& node : nodes) text += "  - " + node + '\n';
  return text;
}

}  // namespace trainrun::testing
