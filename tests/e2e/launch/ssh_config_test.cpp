#include <fmt/core.h>

#include "tests/support/ssh_server.h"

namespace trainrun::testing {
namespace {

namespace fs = std::filesystem;

enum class Login { kByLibssh, kBySsh, kRefused };
using enum Login;

struct ConfigCase {
  std::string name;
  // An ssh_config in which $DIR is the test's folder. It is followed by defaults that lead to the server.
  std::string config;
  Login login;
  // Part of trainrun's message, if it refuses.
  std::string message = {};
  std::string host = "box";
  bool has_agent = false;
};

// The quickest key exchange, since these tests log in a hundred times.
const std::string kQuickServer = "KexAlgorithms curve25519-sha256\n";

class SshConfig : public LaunchTest {
 protected:
  SshConfig() {
    const std::string host_key = read_text(server_.path("host_key.pub"));
    const std::string other_key = make_key(folder_ / "other");
    fs::copy(server_.path("identity"), folder_ / "key");
    folder_.write("host_key.pub", host_key);
    folder_.write("known", server_.known_as(host_key));
    folder_.write("changed", server_.known_as(other_key));
    folder_.write("empty", "");
    // This ssh notes each login, which tells whether libssh made it instead.
    const fs::path spy = folder_.write("bin/ssh", fmt::format(R"(#!/bin/sh
PATH=${{PATH#*:}}
[ "$1" = -G ] || touch '{0}/ssh_ran'
[ "$1" != -G ] || cat '{0}/extra_settings'
exec ssh "$@"
)",
                                                              folder_.path().string()));
    fs::permissions(spy, fs::perms::owner_all);
    folder_.write("extra_settings", "");
  }

  void write_config(std::string config) const {
    config += fmt::format(
        "\nHost *\n HostName 127.0.0.1\n Port {}\n UserKnownHostsFile $DIR/known\n"
        " GlobalKnownHostsFile /dev/null\n",
        server_.port());
    if (config.find("IdentityFile") == std::string::npos) config += " IdentityFile $DIR/key\n";
    for (std::size_t at = 0; (at = config.find("$DIR")) != std::string::npos;)
      config.replace(at, 4, folder_.path().string());
    folder_.write(config_name_, config);
  }

  // `node` holds the node's keys.
  ProcessResult launch(const std::string& node, const Words& options = {},
                       const std::string& agent = "") const {
    fs::remove(folder_ / "ssh_ran");
    folder_.write(
        "nodes.yml",
        fmt::format("launch: {{ssh_config: '{}'}}\nnodes: [{{{}, cache_dir: cache}}]\n", config_name_, node));
    return run(Words{"-c", "nodes.yml"} + options + Words{"echo", "inside"},
               {{"PATH", fmt::format("{}:{}", (folder_ / "bin").string(), std::getenv("PATH"))},
                {"SSH_AUTH_SOCK", agent}});
  }

  Login login_of(const ProcessResult& result) const {
    if (result.status != 0 || result.out != "[rank 0] inside\n") return kRefused;
    return fs::exists(folder_ / "ssh_ran") ? kBySsh : kByLibssh;
  }

  // Returns the socket of an agent that holds these keys.
  std::string start_agent(const Words& keys) {
    std::string socket = folder_ / "agent";
    agent_.emplace(Words{"ssh-agent", "-D", "-a", socket});
    EXPECT_TRUE(eventually([&] {
      return run_process(Words{"ssh-add"} + keys, here({{"SSH_AUTH_SOCK", socket}})).status == 0;
    }));
    return socket;
  }

  void expect_what_openssh_does(const std::vector<ConfigCase>& cases) const {
    for (const ConfigCase& test : cases) {
      SCOPED_TRACE(test.name);
      write_config(test.config);
      const std::string agent = test.has_agent ? (folder_ / "agent").string() : "";
      // Without a terminal, ssh cannot ask about a jump host's key.
      const ProcessResult openssh =
          run_process({"setsid", "-w", "ssh", "-F", config_name_, "-oBatchMode=yes", test.host, "true"},
                      here({{"SSH_AUTH_SOCK", agent}, {"SSH_ASKPASS_REQUIRE", "never"}}));
      EXPECT_EQ(openssh.status, test.login == kRefused ? 255 : 0) << openssh;
      fs::remove(folder_ / "learnt");

      const ProcessResult ours = launch("host: " + test.host, {}, agent);
      EXPECT_EQ(login_of(ours), test.login) << ours;
      EXPECT_THAT(ours.err, HasSubstr(test.message));
    }
  }

  // The entry of a server as a jump host.
  static std::string entry_of(const std::string& alias, const SshServer& gate) {
    return fmt::format("\nHost {}\n Port {}\n IdentityFile {}\n UserKnownHostsFile {}\n", alias, gate.port(),
                       gate.path("identity").string(), gate.path("known_hosts").string());
  }

  SshServer server_{"127.0.0.1", {}, kQuickServer + "Ciphers aes128-ctr\nMaxAuthTries 3"};
  std::string config_name_ = "config";
  std::optional<Process> agent_;
};

TEST_F(SshConfig, HostsAreMatchedAsOpenSshDoes) {
  const std::string negated = "Host * !box\n IdentityFile $DIR/other\nHost box\n IdentityFile $DIR/key";
  const std::string only_others = "Host * !box\n IdentityFile $DIR/key\nHost box\n IdentityFile $DIR/other";
  folder_.write("included", "User no-such-user\n");
  expect_what_openssh_does({
      {"plain", "", kByLibssh},
      {"underscore", "Host gpu_1\n IdentityFile $DIR/key", kByLibssh, "", "gpu_1"},
      {"negation spares the host", "Host * !box\n User no-such-user", kByLibssh},
      {"negation hits another", negated, kRefused, "login refused", "crate"},
      {"negation withholds the key", only_others, kRefused, "login refused"},
      {"Match exec", "Match exec true\n User no-such-user", kRefused, "login refused"},
      {"Include", "Include $DIR/included", kRefused, "login refused"},
      {"misspelt keyword", "Prot 22", kRefused, "Bad configuration option: prot"},
      {"settings for a terminal", "RequestTTY force\nLogLevel QUIET\nSendEnv LANG LC_*", kByLibssh},
      {"settings that detach the shell", "StdinNull yes\nRequestTTY force\nCompression yes", kBySsh},
      {"a cipher that the server lacks", "Ciphers aes256-ctr", kRefused, "no matching cipher"},
      {"a MAC that libssh lacks", "MACs umac-128@openssh.com", kBySsh},
      {"a key exchange that the server lacks", "KexAlgorithms ecdh-sha2-nistp256", kRefused,
       "no matching key"},
  });
}

TEST_F(SshConfig, HostKeysAreTrustedAsOpenSshDoes) {
  const std::string key = read_text(folder_ / "host_key.pub");
  folder_.write("aliased", "pet " + key);
  folder_.write("revoking", "@revoked * " + key);
  folder_.write("with space", "@revoked * " + key);
  folder_.write("pattern", "[127.0.0.?]:* " + key);
  folder_.write("negating", "![127.*]:*," + server_.known_as(key));
  folder_.write("comment", "#old," + server_.known_as(key));
  folder_.write("hashed", server_.known_as(key));
  folder_.write("hashed_other", "pet " + key);
  for (const char* file : {"hashed", "hashed_other"})
    ASSERT_EQ(run_process({"ssh-keygen", "-H", "-f", file}, here()).status, 0);
  const std::string files = "UserKnownHostsFile ";
  expect_what_openssh_does({
      {"several files", files + "$DIR/empty $DIR/changed $DIR/known", kByLibssh},
      {"the global file", files + "$DIR/empty\nGlobalKnownHostsFile $DIR/known", kByLibssh},
      {"hashed", files + "$DIR/hashed", kByLibssh},
      {"hashed for another", files + "$DIR/hashed_other", kRefused, "unknown host key"},
      {"a pattern", files + "$DIR/pattern", kBySsh},
      {"a negated pattern", files + "$DIR/negating", kRefused, "unknown host key"},
      {"a comment", files + "$DIR/comment", kRefused, "unknown host key"},
      {"changed", files + "$DIR/changed\nLogLevel QUIET", kRefused, "the host key has changed"},
      {"HostKeyAlias", files + "$DIR/aliased\nHostKeyAlias pet", kByLibssh},
      {"HostKeyAlias hides the address", "HostKeyAlias pet", kRefused, "unknown host key"},
      {"RevokedHostKeys", "RevokedHostKeys $DIR/host_key.pub", kRefused, "the host key is revoked"},
      {"RevokedHostKeys of others", "RevokedHostKeys $DIR/other.pub", kBySsh},
      {"revoked in a later file", files + "$DIR/known $DIR/revoking", kRefused, "the host key is revoked"},
      {"revoked in a quoted file", files + "$DIR/known \"$DIR/with space\"", kRefused, "is revoked"},
      {"HostKeyAlgorithms", "HostKeyAlgorithms rsa-sha2-512", kRefused, "no matching host key"},
      {"accept-new", files + "$DIR/learnt\nStrictHostKeyChecking accept-new", kBySsh},
      {"accept-new of a changed key", files + "$DIR/changed\nStrictHostKeyChecking accept-new", kRefused,
       "has changed"},
      {"no checking of a changed key", files + "$DIR/changed\nStrictHostKeyChecking no", kBySsh},
      {"no checking", files + "/dev/null\nStrictHostKeyChecking no", kBySsh},
  });
}

TEST_F(SshConfig, OfTwoHostKeysTheOneThatOpenSshPicksCounts) {
  run_process({"ssh-keygen", "-q", "-t", "rsa", "-b", "1024", "-N", "", "-f", "rsa"}, here());
  const SshServer server("127.0.0.1", {}, kQuickServer + "HostKey " + (folder_ / "rsa").string());
  server.write("authorized_keys", read_text(server_.path("identity.pub")));
  const std::string rsa = server.known_as(read_text(folder_ / "rsa.pub"));
  folder_.write("known", rsa);
  folder_.write("changed", rsa + server.known_as(read_text(folder_ / "other.pub")));
  const std::string port = fmt::format("Port {}\n", server.port());
  const std::string only_rsa = port + "HostKeyAlgorithms rsa-sha2-512\n";
  expect_what_openssh_does({
      {"only the second is known", port, kBySsh},
      {"the first has changed", port + "UserKnownHostsFile $DIR/changed", kRefused, "has changed"},
      {"the second is asked for", only_rsa, kByLibssh},
      {"RequiredRSASize", only_rsa + "RequiredRSASize 2048", kRefused},
  });
}

TEST_F(SshConfig, AnOpenSharedConnectionNeedsNoKey) {
  const std::string shared = "ControlMaster auto\nControlPath $DIR/master";
  write_config(shared);
  const Process master({"ssh", "-F", "config", "-N", "box"}, here());
  ASSERT_TRUE(eventually([&] { return fs::exists(folder_ / "master"); }));
  server_.write("authorized_keys", "");
  expect_what_openssh_does({{"shared", shared, kBySsh}, {"not shared", "", kRefused, "login refused"}});
}

TEST_F(SshConfig, KeysAreOfferedAsOpenSshDoes) {
  start_agent({"key"});
  fs::copy(folder_ / "key", folder_ / "box.key");
  fs::copy(folder_ / "key", folder_ / "open");
  fs::permissions(folder_ / "open", fs::perms::others_read, fs::perm_options::add);
  fs::copy(folder_ / "key", folder_ / "mismatched");
  fs::copy(folder_ / "other.pub", folder_ / "mismatched.pub");
  fs::copy(server_.path("identity.pub"), folder_ / "public.pub");
  const std::string other = "IdentityFile $DIR/other\n";
  expect_what_openssh_does({
      {"the second file", other + "IdentityFile $DIR/key", kByLibssh},
      {"the agent", other, kByLibssh, "", "box", true},
      {"IdentitiesOnly", "IdentitiesOnly yes", kByLibssh, "", "box", true},
      {"IdentitiesOnly leaves out the agent", other + "IdentitiesOnly yes", kRefused, "login refused", "box",
       true},
      {"IdentitiesOnly picks from the agent", "IdentityFile $DIR/public.pub\nIdentitiesOnly yes", kBySsh, "",
       "box", true},
      {"IdentityAgent", other + "IdentityAgent $DIR/agent", kBySsh},
      {"IdentityAgent none", other + "IdentityAgent none", kRefused, "login refused", "box", true},
      {"a token", "IdentityFile $DIR/%n.key", kBySsh},
      {"a key that others can read", "IdentityFile $DIR/open", kRefused, "chmod 600"},
      {"another key's public half", "IdentityFile $DIR/mismatched", kRefused, "login refused"},
      {"PubkeyAuthentication", "PubkeyAuthentication no", kRefused, "login refused"},
      {"PubkeyAcceptedAlgorithms", "PubkeyAcceptedAlgorithms rsa-sha2-512", kRefused, "login refused", "box",
       true},
  });
}

TEST_F(SshConfig, JumpsAreMadeAsOpenSshDoes) {
  // Each gate leads only to the next, so their order shows.
  const SshServer inner("127.0.0.1", {}, kQuickServer + "PermitOpen " + server_.name());
  const SshServer outer("127.0.0.1", {}, kQuickServer + "PermitOpen " + inner.name());
  const std::string gates = entry_of("inner", inner) + entry_of("outer", outer);
  const std::string box = "Host box\n IdentityFile $DIR/key\n ";
  expect_what_openssh_does({
      {"no jump", "ProxyJump none", kByLibssh},
      {"two", box + "ProxyJump outer,inner" + gates, kBySsh},
      {"two in the wrong order", box + "ProxyJump inner,outer" + gates, kRefused, "through its jump host"},
      {"a gate's own gate", box + "ProxyJump inner\nHost inner\n ProxyJump outer" + gates, kBySsh},
      {"user, address and port",
       box + fmt::format("ProxyJump %r@{}\nHost 127.0.0.1\n Port {}", inner.name(), outer.port()) +
           entry_of("127.0.0.1", inner),
       kBySsh},
      {"a failing ProxyCommand", "ProxyCommand false", kRefused},
  });

  write_config(box + "ProxyJump outer\nHost outer\n ProxyJump box" + gates);
  EXPECT_THAT(launch("host: box").err, HasSubstr("Look for a loop"));
}

TEST_F(SshConfig, JumpHostsGetOurOptionsAndNoShellReadsTheFilesName) {
  const SshServer inner("127.0.0.1", {}, kQuickServer), outer("127.0.0.1", {}, kQuickServer);
  outer.write("known_hosts", "");
  config_name_ = "my %h `touch expanded` config";
  write_config("Host box\n IdentityFile $DIR/key\n ProxyJump outer,inner" + entry_of("inner", inner) +
               entry_of("outer", outer));
  EXPECT_THAT(launch("host: box").err, HasSubstr("through its jump host: unknown host key"));
  const ProcessResult result = launch("host: box", {"--accept-new-host-keys"});
  EXPECT_EQ(login_of(result), kBySsh) << result;
  EXPECT_THAT(result.err, HasSubstr("Permanently added"));
  EXPECT_THAT(read_text(outer.path("known_hosts")), HasSubstr("ssh-ed25519"));
  EXPECT_FALSE(fs::exists(folder_ / "expanded"));
}

TEST_F(SshConfig, ASettingOfALaterOpenSshIsLeftToIt) {
  write_config("");
  EXPECT_EQ(login_of(launch("host: box")), kByLibssh);
  folder_.write("extra_settings", "requirequantumhandshake yes\n");
  EXPECT_EQ(login_of(launch("host: box")), kBySsh);
}

TEST_F(SshConfig, ANodesOwnKeysWinOverTheConfigurationAndACrowdedAgent) {
  const Words crowd = {"first", "second", "third"};
  for (const std::string& name : crowd) make_key(folder_ / name);
  const std::string agent = start_agent(crowd);
  fs::copy(folder_ / "key", folder_ / "my %h key");
  fs::copy(folder_ / "known", folder_ / "my %h hosts");
  const std::string node =
      fmt::format("host: box, port: {}, identity: my %h key, known_hosts: my %h hosts", server_.port());
  const std::string wrong =
      fmt::format("Port {}\nIdentityFile $DIR/other\nUserKnownHostsFile $DIR/changed\n", free_port());
  for (const auto& [more, login] : {std::pair{"", kByLibssh}, std::pair{"Compression yes", kBySsh}}) {
    write_config(wrong + more);
    const ProcessResult result = launch(node, {}, agent);
    EXPECT_EQ(login_of(result), login) << result;
  }
}

TEST_F(SshConfig, AMissingSshIsNamed) {
  folder_.write("nodes.yml", topology_of({server_.node()}));
  fs::create_symlink("/usr/bin/ldd", folder_ / "ldd");
  EXPECT_THAT(run({"-c", "nodes.yml", "/bin/true"}, {{"PATH", folder_.path()}}).err,
              HasSubstr("Install OpenSSH's client"));
}

}  // namespace
}  // namespace trainrun::testing
