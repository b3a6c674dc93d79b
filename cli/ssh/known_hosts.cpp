#include "cli/ssh/known_hosts.h"

#include <fmt/core.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <fstream>
#include <sstream>

namespace trainrun {
namespace {

// A hashed name is "|1|SALT|HMAC", with both parts in base64.
bool is_hash_of(std::string_view field, const std::string& name) {
  constexpr std::size_t kPrefixSize = 3;
  constexpr int kEncodedSize = 28;
  if (field.size() != kPrefixSize + kEncodedSize + 1 + kEncodedSize) return false;
  const auto bytes = [](const char* text) { return reinterpret_cast<const unsigned char*>(text); };
  unsigned char salt[kEncodedSize];
  unsigned char hash[SHA_DIGEST_LENGTH];
  unsigned char encoded[kEncodedSize + 1];
  if (EVP_DecodeBlock(salt, bytes(field.data() + kPrefixSize), kEncodedSize) < SHA_DIGEST_LENGTH ||
      HMAC(EVP_sha1(), salt, SHA_DIGEST_LENGTH, bytes(name.data()), name.size(), hash, nullptr) == nullptr) {
    return false;
  }
  EVP_EncodeBlock(encoded, hash, SHA_DIGEST_LENGTH);
  return field.ends_with('|' + std::string(encoded, encoded + kEncodedSize));
}

bool lists_name(const std::string& field, const std::string& name) {
  if (field.starts_with("|1|")) return is_hash_of(field, name);
  return field.find_first_of("!#|") == std::string::npos &&
         (',' + field + ',').find(',' + name + ',') != std::string::npos;
}

std::string name_in_known_hosts(const SshSettings& settings) {
  if (settings.lines.contains("hostkeyalias")) return settings.value("hostkeyalias");
  if (settings.value("port") == "22") return settings.value("hostname");
  return fmt::format("[{}]:{}", settings.value("hostname"), settings.value("port"));
}

}  // namespace

std::set<std::string> plainly_known_keys(const SshTarget& target) {
  std::vector<std::string> files;
  std::string listed = target.settings.value("globalknownhostsfile");
  if (target.node.known_hosts.empty()) {
    listed += ' ' + target.settings.value("userknownhostsfile");
  } else {
    files.push_back(target.node.known_hosts);
  }
  std::istringstream paths(listed);
  for (std::string path; paths >> path;) {
    if (path == "none") continue;
    // ssh prints paths without quotes, so this may be the second half of one.
    if (!path.starts_with('/')) return {};
    files.push_back(path);
  }

  const std::string name = name_in_known_hosts(target.settings);
  std::set<std::string> keys;
  for (const std::string& path : files) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      std::string hosts, type, key;
      std::istringstream(line) >> hosts >> type >> key;
      if (hosts.starts_with('@')) return {};
      if (lists_name(hosts, name)) keys.insert(fmt::format("{} {}", type, key));
    }
  }
  return keys;
}

}  // namespace trainrun
