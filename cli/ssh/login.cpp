#include "cli/ssh/login.h"

#include <fcntl.h>
#include <libssh/libssh.h>

#include <fstream>
#include <mutex>

#include "cli/console.h"
#include "cli/ssh/transport.h"
#include "cli/system/process.h"
#include "core/base/error.h"

namespace trainrun {
namespace {

using Key = std::unique_ptr<ssh_key_struct, decltype(&ssh_key_free)>;

std::string take_string(char* text) {
  std::string copy = text == nullptr ? "" : text;
  ssh_string_free_char(text);
  return copy;
}

std::string option(ssh_session session, ssh_options_e name) {
  char* value = nullptr;
  ssh_options_get(session, name, &value);
  return take_string(value);
}

// libssh turns ProxyJump into a plain `ssh -W`, which would read another configuration, and could ask
// questions that nobody sees.
std::string jump_command(const std::string& plain, const LaunchSettings& settings) {
  if (!plain.starts_with("ssh ") || plain.find(" -W ") == std::string::npos) return plain;
  std::string command = fmt::format("ssh -o BatchMode=yes -o StrictHostKeyChecking={} ",
                                    settings.accept_new_host_keys ? "accept-new" : "yes");
  if (!settings.ssh_config.empty()) {
    command += "-F ";
    for (const char c : shell_quoted(settings.ssh_config)) command.append(c == '%' ? 2 : 1, c);
  }
  return command + plain.substr(3);
}

void configure(ssh_session session, const TopologyNode& node, const LaunchSettings& settings) {
  const auto set = [&](ssh_options_e name, const void* value) {
    if (ssh_options_set(session, name, value) != SSH_OK)
      throw Error("bad SSH setting: {}", ssh_get_error(session));
  };
  set(SSH_OPTIONS_HOST, node.host.c_str());
  if (ssh_options_parse_config(
          session, settings.ssh_config.empty() ? nullptr : settings.ssh_config.c_str()) != SSH_OK) {
    throw Error("cannot use the SSH configuration ({}). Try 'launch: {{ssh: system}}'.",
                ssh_get_error(session));
  }
  if (const std::string proxy = option(session, SSH_OPTIONS_PROXYCOMMAND); !proxy.empty())
    set(SSH_OPTIONS_PROXYCOMMAND, jump_command(proxy, settings).c_str());
  // The job's own settings come last, so that they win.
  if (!node.user.empty()) set(SSH_OPTIONS_USER, node.user.c_str());
  if (node.port != 0) set(SSH_OPTIONS_PORT, &node.port);
  if (!node.identity.empty()) set(SSH_OPTIONS_ADD_IDENTITY, node.identity.c_str());
  if (!node.known_hosts.empty()) set(SSH_OPTIONS_KNOWNHOSTS, node.known_hosts.c_str());
  const long seconds = kLoginTimeout.count();
  const int on = 1;
  set(SSH_OPTIONS_TIMEOUT, &seconds);
  set(SSH_OPTIONS_NODELAY, &on);
  set(SSH_OPTIONS_STRICTHOSTKEYCHECK, &on);
}

// libssh passes over the lines that revoke a key. A key that is revoked for any host is trusted for none.
bool is_revoked(ssh_session session, ssh_key key) {
  char* exported = nullptr;
  if (ssh_pki_export_pubkey_base64(key, &exported) != SSH_OK) throw Error("cannot read the host's key.");
  const std::string text = take_string(exported);
  for (const ssh_options_e name : {SSH_OPTIONS_KNOWNHOSTS, SSH_OPTIONS_GLOBAL_KNOWNHOSTS}) {
    std::ifstream file(option(session, name));
    for (std::string first, rest; file >> first && std::getline(file, rest);) {
      if (first == "@revoked" && rest.find(text) != std::string::npos) return true;
    }
  }
  return false;
}

std::string fingerprint_of(ssh_key key) {
  unsigned char* hash = nullptr;
  std::size_t size = 0;
  if (ssh_get_publickey_hash(key, SSH_PUBLICKEY_HASH_SHA256, &hash, &size) != SSH_OK) return "";
  std::string text = take_string(ssh_get_fingerprint_hash(SSH_PUBLICKEY_HASH_SHA256, hash, size));
  ssh_clean_pubkey_hash(&hash);
  return text;
}

void check_host_key(ssh_session session, const TopologyNode& node, bool accept_new) {
  ssh_key offered = nullptr;
  if (ssh_get_server_publickey(session, &offered) != SSH_OK) throw Error("the host offers no key.");
  const Key key(offered, ssh_key_free);
  const std::string known_hosts = option(session, SSH_OPTIONS_KNOWNHOSTS);
  const auto refuse = [&](std::string_view fault) {
    throw Error("{} (It offers {}; checked against {}.)", fault, fingerprint_of(key.get()), known_hosts);
  };
  if (is_revoked(session, key.get())) refuse(ssh_fault::kRevokedKey);

  static std::mutex known_hosts_mutex;
  const std::lock_guard lock(known_hosts_mutex);
  switch (ssh_session_is_known_server(session)) {
    case SSH_KNOWN_HOSTS_OK:
      return;
    case SSH_KNOWN_HOSTS_CHANGED:
    case SSH_KNOWN_HOSTS_OTHER:
      return refuse(ssh_fault::kChangedKey);
    case SSH_KNOWN_HOSTS_UNKNOWN:
    case SSH_KNOWN_HOSTS_NOT_FOUND:
      if (!accept_new) refuse(ssh_fault::kUnknownKey);
      if (ssh_session_update_known_hosts(session) != SSH_OK) break;
      return console::note(
          fmt::format("{}: added its key {} to {}", node.host, fingerprint_of(key.get()), known_hosts));
    case SSH_KNOWN_HOSTS_ERROR:
      break;
  }
  throw Error("cannot use {}: {}", known_hosts, ssh_get_error(session));
}

// The named key goes first, since a server hangs up after a few of the agent's. The empty passphrase keeps
// libssh from asking for one.
bool authenticate(ssh_session session, const std::string& identity) {
  if (ssh_key named = nullptr; !identity.empty() && ssh_pki_import_privkey_file(identity.c_str(), "", nullptr,
                                                                                nullptr, &named) == SSH_OK) {
    const Key key(named, ssh_key_free);
    if (ssh_userauth_publickey(session, nullptr, key.get()) == SSH_AUTH_SUCCESS) return true;
  }
  return ssh_userauth_publickey_auto(session, nullptr, "") == SSH_AUTH_SUCCESS;
}

}  // namespace

SshSession log_in(const TopologyNode& node, const LaunchSettings& settings) {
  SshSession session(ssh_new(), [](ssh_session ended) {
    ssh_disconnect(ended);
    ssh_free(ended);
  });
  configure(session.get(), node, settings);
  if (ssh_connect(session.get()) != SSH_OK) {
    const std::string reason = ssh_get_error(session.get());
    if (!option(session.get(), SSH_OPTIONS_PROXYCOMMAND).empty()) {
      throw Error("cannot connect through its jump host or ProxyCommand ({}). 'ssh {}' shows the cause.",
                  reason, node.host);
    }
    if (reason.find("refused") != std::string::npos) throw Error("{}", ssh_fault::kPortClosed);
    throw Error("cannot connect over SSH ({}). Check the name, the port and the network.", reason);
  }
  // A jump host's ssh must not inherit another host's connection.
  ::fcntl(ssh_get_fd(session.get()), F_SETFD, FD_CLOEXEC);
  check_host_key(session.get(), node, settings.accept_new_host_keys);
  if (!authenticate(session.get(), node.identity)) {
    throw Error("{} (Tried as '{}'.)", ssh_fault::kLoginRefused, option(session.get(), SSH_OPTIONS_USER));
  }
  return session;
}

}  // namespace trainrun
