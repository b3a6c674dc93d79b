#include <algorithm>

#include "cli/ssh/transport.h"
#include "cli/system/process.h"

namespace trainrun {
namespace {

// As the configuration files of ssh and the batch files of sftp read a word.
std::string double_quoted(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) quoted += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return quoted + '"';
}

std::string explain(std::string said) {
  constexpr std::pair<std::string_view, std::string_view> kFaults[] = {
      {"REVOKED HOST KEY", ssh_fault::kRevokedKey},
      {"IDENTIFICATION HAS CHANGED", ssh_fault::kChangedKey},
      {"host key is known for", ssh_fault::kUnknownKey},
      {"Permission denied (", ssh_fault::kLoginRefused},
      {"Too many authentication failures", ssh_fault::kLoginRefused},
      {"Connection refused", ssh_fault::kPortClosed}};
  for (const auto& [sign, fault] : kFaults) {
    if (said.find(sign) != std::string::npos) return std::string(fault);
  }
  std::erase(said, '\r');
  while (said.ends_with('\n')) said.pop_back();
  return said.empty() ? "ssh ended without a message." : said;
}

class SystemSsh final : public SshTransport {
 public:
  SystemSsh(const TopologyNode& node, const LaunchSettings& settings) : host_(node.host) {
    if (!settings.ssh_config.empty()) options_ = {"-F", settings.ssh_config};
    set("BatchMode", "yes");
    set("ClearAllForwardings", "yes");
    set("ConnectTimeout", std::to_string(kLoginTimeout.count()));
    set("ServerAliveInterval", std::to_string(settings.link_timeout.count() / 1000));
    set("StrictHostKeyChecking", settings.accept_new_host_keys ? "accept-new" : "yes");
    if (!node.user.empty()) set("User", node.user);
    if (node.port != 0) set("Port", std::to_string(node.port));
    if (!node.identity.empty()) set("IdentityFile", double_quoted(node.identity));
    if (!node.known_hosts.empty()) set("UserKnownHostsFile", double_quoted(node.known_hosts));
  }

  FileDescriptor open_shell() override {
    auto [ours, theirs] = make_socket_pair();
    ssh_.emplace(
        SpawnOptions{.arguments = command("ssh", {"-T", "-o", "RemoteCommand=none", "--", host_, "exec sh"}),
                     .descriptors = {theirs.get(), theirs.get(), errors_.get()}});
    return std::move(ours);
  }

  std::string explain_end() override {
    ssh_.reset();
    return explain(read_memory_file(errors_));
  }

  void upload(const std::vector<Upload>& files) override {
    std::string batch;
    for (const Upload& file : files) {
      batch += fmt::format("@put {} {}\n", double_quoted(std::filesystem::absolute(file.source).string()),
                           double_quoted(file.target));
    }
    const std::string host = host_.find(':') == std::string::npos ? host_ : '[' + host_ + ']';
    const CapturedRun run = run_and_capture(command("sftp", {"-b", "-", "--", host}), batch);
    if (run.status != 0) throw Error("cannot copy trainrun over SFTP: {}", explain(run.output));
  }

 private:
  void set(std::string_view option, std::string_view value) {
    options_.insert(options_.end(), {"-o", fmt::format("{}={}", option, value)});
  }

  Arguments command(const std::string& program, const Arguments& rest) const {
    Arguments words = {program};
    words.insert(words.end(), options_.begin(), options_.end());
    words.insert(words.end(), rest.begin(), rest.end());
    return words;
  }

  std::string host_;
  Arguments options_;
  FileDescriptor errors_ = make_memory_file();
  std::optional<ChildProcess> ssh_;
};

}  // namespace

std::unique_ptr<SshTransport> make_system_ssh_transport(const TopologyNode& node,
                                                        const LaunchSettings& settings) {
  return std::make_unique<SystemSsh>(node, settings);
}

}  // namespace trainrun
