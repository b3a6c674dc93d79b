#include "cli/ssh/libssh_abilities.h"

#include <algorithm>
#include <set>

namespace trainrun {
namespace {

using Keywords = std::set<std::string_view>;

bool is_honoured(std::string_view keyword, std::string_view value) {
  static const Keywords kAppliedByLogin = {"ciphers",
                                           "globalknownhostsfile",
                                           "hostkeyalgorithms",
                                           "hostkeyalias",
                                           "hostname",
                                           "identitiesonly",
                                           "kexalgorithms",
                                           "macs",
                                           "port",
                                           "pubkeyacceptedalgorithms",
                                           "requiredrsasize",
                                           "user",
                                           "userknownhostsfile"};
  static const Keywords kWithoutEffect = {
      // `ssh -G` has applied these already.
      "host", "tag", "canonicaldomains", "canonicalizefallbacklocal", "canonicalizehostname",
      "canonicalizemaxdots", "canonicalizepermittedcnames",
      // These matter only if the host's key is not listed or no key of the user's is taken. ssh then takes
      // over.
      "casignaturealgorithms", "challengeresponseauthentication", "enablesshkeysign", "gssapiauthentication",
      "gssapikexalgorithms", "gssapirenewalforcesrekey", "gssapitrustdns", "hashknownhosts",
      "hostbasedacceptedalgorithms", "hostbasedauthentication", "kbdinteractiveauthentication",
      "nohostauthenticationforlocalhost", "numberofpasswordprompts", "passwordauthentication",
      "securitykeyprovider", "stricthostkeychecking",
      // A job has no terminal, no forwarded ports, and time limits of its own.
      "batchmode", "clearallforwardings", "connecttimeout", "controlmaster", "controlpersist",
      "enableescapecommandline", "escapechar", "exitonforwardfailure", "forkafterauthentication",
      "forwardx11timeout", "forwardx11trusted", "gatewayports", "obscurekeystroketiming", "permitremoteopen",
      "requesttty", "serveralivecountmax", "serveraliveinterval", "sessiontype", "stdinnull",
      "streamlocalbindmask", "streamlocalbindunlink", "tcpkeepalive", "tunneldevice", "xauthlocation",
      // These do not decide who gets in, or what the command finds there.
      "addkeystoagent", "fingerprinthash", "ipqos", "loglevel", "logverbose", "syslogfacility",
      "updatehostkeys", "visualhostkey", "warnweakcrypto"};
  static const std::set<std::pair<std::string_view, std::string_view>> kWhatLibsshDoes = {
      {"addressfamily", "any"},
      {"channeltimeout", "none"},
      {"checkhostip", "no"},
      {"compression", "no"},
      {"connectionattempts", "1"},
      {"forwardagent", "no"},
      {"forwardx11", "no"},
      {"gssapidelegatecredentials", "no"},
      {"gssapikeyexchange", "no"},
      {"permitlocalcommand", "no"},
      {"preferredauthentications", "publickey"},
      {"proxyusefdpass", "no"},
      {"pubkeyauthentication", "true"},
      {"rekeylimit", "0 0"},
      {"tunnel", "false"},
      {"verifyhostkeydns", "false"}};

  // Distributions send these by default, for the sake of terminals.
  if (keyword == "sendenv")
    return value.starts_with("LANG") || value.starts_with("LC_") || value == "COLORTERM" ||
           value == "NO_COLOR";
  // ssh prints these paths before it replaces their tokens, variables and "~user".
  if (keyword == "identityfile") {
    return (value.starts_with('/') || value.starts_with("~/")) &&
           value.find_first_of("%$") == std::string_view::npos;
  }
  return kAppliedByLogin.contains(keyword) || kWithoutEffect.contains(keyword) ||
         kWhatLibsshDoes.contains({keyword, value});
}

}  // namespace

bool libssh_honours(const SshSettings& settings) {
  return std::ranges::all_of(settings.lines,
                             [](const auto& line) { return is_honoured(line.first, line.second); });
}

}  // namespace trainrun
