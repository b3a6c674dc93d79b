#include "cli/launch/handshake.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <poll.h>
#include <sys/socket.h>

#include "cli/system/files.h"
#include "cli/system/machine.h"
#include "cli/system/process.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kChallengeBytes = 32;
constexpr std::size_t kProofBytes = 32;
constexpr std::size_t kClaimBytes = sizeof(int) + kChallengeBytes;
constexpr auto kPatience = std::chrono::seconds(30);

std::string proof(const std::string& secret, const std::string& statement) {
  std::string digest(kProofBytes, '\0');
  if (HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
           reinterpret_cast<const unsigned char*>(statement.data()), statement.size(),
           reinterpret_cast<unsigned char*>(digest.data()), nullptr) == nullptr) {
    throw Error("OpenSSL cannot compute HMAC-SHA256.");
  }
  return digest;
}

bool proves(std::string_view given, const std::string& expected) {
  return given.size() == expected.size() && CRYPTO_memcmp(given.data(), expected.data(), given.size()) == 0;
}

void say(const FileDescriptor& socket, const std::string& bytes) {
  ::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

// Reads towards `size` bytes in all. False if the other side has hung up.
bool read_more(const FileDescriptor& socket, std::string& heard, std::size_t size) {
  char block[kClaimBytes + kProofBytes];
  const ssize_t count = ::read(socket.get(), block, size - heard.size());
  if (count > 0) heard.append(block, count);
  return count > 0 || (count < 0 && errno == EAGAIN);
}

std::string read_exactly(const FileDescriptor& socket, std::size_t size) {
  std::string heard;
  const auto deadline = Clock::now() + kPatience;
  while (heard.size() < size && wait_for_fd(socket.get(), POLLIN, deadline) &&
         read_more(socket, heard, size)) {
  }
  return heard;
}

}  // namespace

std::string job_secret() {
  if (const std::optional<std::string> secret = environment_variable("TRAINRUN_SECRET")) return *secret;
  const std::optional<std::string> home = environment_variable("HOME");
  if (!home) throw InputError("set TRAINRUN_SECRET to the same random text for every rank.");
  const fs::path file = fs::path(*home) / ".config/trainrun/secret";
  if (!fs::exists(file)) {
    // Of the ranks that get here at once, the first to link its draft wins.
    const fs::path draft = file.string() + '.' + random_token();
    fs::create_directories(file.parent_path());
    OutputFile(draft, 0600).write(random_token());
    std::error_code already_there;
    fs::create_hard_link(draft, file, already_there);
    fs::remove(draft);
  }
  return read_file(file, 4096);
}

Doorkeeper::Doorkeeper(FileDescriptor socket, std::string secret)
    : socket_(std::move(socket)), secret_(std::move(secret)), challenge_(random_token()) {
  say(socket_, challenge_);
}

std::optional<int> Doorkeeper::hear() {
  const bool still_there = read_more(socket_, heard_, kClaimBytes + kProofBytes);
  if (still_there && heard_.size() < kClaimBytes + kProofBytes) return std::nullopt;
  if (!still_there || !proves(heard_.substr(kClaimBytes),
                              proof(secret_, "visitor" + challenge_ + heard_.substr(0, kClaimBytes)))) {
    socket_ = {};
    return std::nullopt;
  }
  int rank = 0;
  std::string_view claim = heard_;
  wire::read(claim, rank);
  return rank;
}

FileDescriptor Doorkeeper::admit() {
  say(socket_, proof(secret_, "launcher" + challenge_ + heard_.substr(0, kClaimBytes)));
  return std::move(socket_);
}

bool introduce(const FileDescriptor& socket, const std::string& secret, int rank) {
  const std::string challenge = read_exactly(socket, kChallengeBytes);
  std::string claim;
  wire::write(claim, rank);
  claim += random_token();
  say(socket, claim + proof(secret, "visitor" + challenge + claim));
  return proves(read_exactly(socket, kProofBytes), proof(secret, "launcher" + challenge + claim));
}

}  // namespace trainrun
