#include "cli/ssh/target.h"

#include <poll.h>

#include <algorithm>
#include <sstream>

#include "cli/system/process.h"

namespace trainrun {
namespace {

constexpr int kMaxJumpHosts = 8;

void append(Arguments& words, const Arguments& more) { words.insert(words.end(), more.begin(), more.end()); }

// ssh replaces tokens such as %h in paths and commands.
std::string without_tokens(std::string_view text) {
  std::string escaped;
  for (const char c : text) escaped.append(c == '%' ? 2 : 1, c);
  return escaped;
}

// Plain words stay bare, since each further jump host quotes the whole line again.
std::string shell_line(const Arguments& words) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '='; };
  std::string line;
  for (const std::string& word : words) {
    if (!line.empty()) line += ' ';
    line += !word.empty() && std::ranges::all_of(word, is_plain) ? word : shell_quoted(word);
  }
  return line;
}

SshSettings ask_ssh(const Arguments& arguments) {
  Arguments command = {"ssh", "-G"};
  append(command, arguments);
  auto [output, write_end] = make_pipe();
  const FileDescriptor errors = make_memory_file();
  ChildProcess ssh({.arguments = command, .descriptors = {-1, write_end.get(), errors.get()}});
  write_end = {};

  std::string text;
  const auto deadline = Clock::now() + kLoginTimeout;
  char block[4096];
  for (ssize_t count = -1; count != 0;) {
    if (!wait_for_fd(output.get(), POLLIN, deadline)) {
      throw Error("ssh has not read its configuration after {} s. Check its 'Match exec' lines, and DNS.",
                  kLoginTimeout.count());
    }
    count = ::read(output.get(), block, sizeof block);
    if (count > 0) text.append(block, count);
  }
  if (ssh.wait() != 0) {
    std::string said = read_memory_file(errors);
    std::erase(said, '\r');
    while (said.ends_with('\n')) said.pop_back();
    throw Error("ssh refuses its configuration: {}", said);
  }

  SshSettings settings;
  std::istringstream lines(text);
  for (std::string keyword, value; lines >> keyword && std::getline(lines, value);) {
    for (char& c : keyword) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    settings.lines.emplace(keyword, value.erase(0, 1));
  }
  return settings;
}

// Nobody could answer a question, so "ask" becomes a refusal.
std::string host_key_policy(const SshSettings& settings, bool accept_new) {
  const std::string configured = settings.value("stricthostkeychecking");
  if (configured == "false") return "no";
  return accept_new || configured == "accept-new" ? "accept-new" : "yes";
}

// ProxyJump, with its tokens replaced.
std::string jump_hosts(const std::string& alias, const SshSettings& settings) {
  const std::map<char, std::string> tokens = {{'%', "%"},
                                              {'h', settings.value("hostname")},
                                              {'n', alias},
                                              {'p', settings.value("port")},
                                              {'r', settings.value("user")}};
  const std::string written = settings.value("proxyjump");
  std::string hosts;
  for (std::size_t at = 0; at < written.size(); ++at) {
    if (written[at] != '%') {
      hosts += written[at];
    } else if (const auto token = tokens.find(written[++at]); token != tokens.end()) {
      hosts += token->second;
    } else {
      throw Error("its 'ProxyJump {}' holds an unknown token. Use %h, %n, %p, %r or %%.", written);
    }
  }
  return hosts;
}

Arguments config_option(const LaunchSettings& launch) {
  return launch.ssh_config.empty() ? Arguments{} : Arguments{"-F", launch.ssh_config};
}

Arguments login_options(const std::string& alias, const SshSettings& settings, const LaunchSettings& launch,
                        int jumps);

// The command that connects to a host through the last of its jump hosts. The one that ssh would make has
// none of our options, and lets a shell expand the name of the configuration file.
Arguments jump_command(const std::string& alias, const SshSettings& settings, const LaunchSettings& launch,
                       int jumps) {
  if (jumps > kMaxJumpHosts)
    throw Error("it is behind more than {} jump hosts. Look for a loop of 'ProxyJump' lines.", kMaxJumpHosts);
  Arguments options = config_option(launch);
  append(options, {"-W", fmt::format("[{}]:{}", settings.value("hostname"), settings.value("port"))});

  // ssh prints the last one as [user@]host[:port], with an address in brackets.
  std::string host = jump_hosts(alias, settings);
  Arguments query;
  if (const std::size_t comma = host.rfind(','); comma != std::string::npos) {
    query = {"-J", host.substr(0, comma)};
    host.erase(0, comma + 1);
  }
  if (const std::size_t at = host.rfind('@'); at != std::string::npos) {
    append(options, {"-l", host.substr(0, at)});
    host.erase(0, at + 1);
  }
  if (const std::size_t colon = host.rfind(':'); colon != std::string::npos && !host.ends_with(']')) {
    append(options, {"-p", host.substr(colon + 1)});
    host.erase(colon);
  }
  if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
  append(query, options);
  append(query, {"--", host});

  Arguments command = {"ssh"};
  append(command, options);
  append(command, login_options(host, ask_ssh(query), launch, jumps));
  append(command, {"--", host});
  return command;
}

// For a node, or for the jump host that is `jumps` before it.
Arguments login_options(const std::string& alias, const SshSettings& settings, const LaunchSettings& launch,
                        int jumps) {
  // A shared connection is used if it is open. One that we opened would take its other users down with the
  // job.
  Arguments options = {"-oBatchMode=yes",
                       "-oControlMaster=no",
                       "-oControlPersist=no",
                       "-oLogLevel=INFO",
                       fmt::format("-oConnectTimeout={}", kLoginTimeout.count()),
                       "-oStrictHostKeyChecking=" + host_key_policy(settings, launch.accept_new_host_keys)};
  if (settings.lines.contains("proxyjump")) {
    const Arguments jump = jump_command(alias, settings, launch, jumps + 1);
    append(options, {"-oProxyUseFdpass=no", "-oProxyCommand=" + without_tokens(shell_line(jump))});
    // The name of a shared connection may depend on ProxyJump, which the command has replaced.
    if (settings.lines.contains("controlpath"))
      options.push_back("-oControlPath=" + double_quoted(without_tokens(settings.value("controlpath"))));
  }
  return options;
}

}  // namespace

std::string SshSettings::value(const std::string& keyword) const {
  const auto found = lines.find(keyword);
  return found == lines.end() ? "" : found->second;
}

std::vector<std::string> SshSettings::values(const std::string& keyword) const {
  std::vector<std::string> all;
  for (auto [line, end] = lines.equal_range(keyword); line != end; ++line) all.push_back(line->second);
  return all;
}

std::string double_quoted(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) quoted += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return quoted + '"';
}

SshTarget resolve_ssh_target(const TopologyNode& node, const LaunchSettings& launch) {
  if (!find_program("ssh", current_environment()))
    throw Error("this machine has no 'ssh' to reach it with. Install OpenSSH's client (openssh-client).");

  Arguments options = config_option(launch);
  append(options, {"-oClearAllForwardings=yes", "-oRemoteCommand=none", "-oRequestTTY=no"});
  if (!node.user.empty()) options.push_back("-oUser=" + node.user);
  if (node.port != 0) options.push_back(fmt::format("-oPort={}", node.port));
  if (!node.known_hosts.empty())
    options.push_back("-oUserKnownHostsFile=" + double_quoted(without_tokens(node.known_hosts)));
  Arguments query = options;
  append(query, {"--", node.host, "exec sh"});
  const SshSettings settings = ask_ssh(query);

  append(options, login_options(node.host, settings, launch, 0));
  options.push_back(fmt::format("-oServerAliveInterval={}", launch.link_timeout.count() / 1000));
  // These would cut the shell off from us. An ssh that does not print one would refuse it as an option.
  if (settings.lines.contains("stdinnull"))
    append(options, {"-oStdinNull=no", "-oForkAfterAuthentication=no"});
  if (settings.value("sessiontype") == "none") options.emplace_back("-oSessionType=default");
  if (!node.identity.empty()) {
    options.push_back("-oIdentityFile=" + double_quoted(without_tokens(node.identity)));
    // Naming one key would otherwise leave out the usual ones.
    for (const std::string& file : settings.values("identityfile"))
      options.push_back("-oIdentityFile=" + double_quoted(file));
  }
  return {node, settings, options, settings.lines.contains("proxyjump"), launch.accept_new_host_keys};
}

}  // namespace trainrun
