#include "core/comm/secure_socket.h"

#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <mutex>
#include <utility>

#include "core/base/error.h"

namespace trainrun {
namespace {

using Fault = SecureSocket::Fault;

constexpr std::size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;
// How much is encrypted for one system call. Reading ahead gains nothing, since OpenSSL then moves the rest
// of its buffer after every record.
constexpr std::size_t kBatchBytes = 256 << 10;
// RFC 8446 allows AES-GCM about 24 million records under one key.
constexpr std::uint64_t kRecordsUnderOneKey = 1 << 22;
constexpr unsigned char kIdentity[] = "trainrun";
constexpr unsigned char kAes128Gcm[] = {0x13, 0x01};

void expect_openssl(bool succeeded) {
  if (!succeeded) throw Error("OpenSSL failed: {}.", ERR_error_string(ERR_get_error(), nullptr));
}

// The socket under OpenSSL. Unlike its own, it raises no SIGPIPE, and takes whatever is written at once, so
// that records share a system call and reading never waits for writing.
struct RawSocket {
  FileDescriptor socket;
  std::string outbox;
  std::size_t sent = 0;
  std::atomic<Fault> read_fault = Fault::none;
  std::atomic<Fault> write_fault = Fault::none;

  static bool must_wait() { return errno == EAGAIN || errno == EINTR; }

  std::size_t receive(void* target, std::size_t size) {
    const ssize_t count = ::recv(socket.get(), target, size, 0);
    if (count == 0 || (count < 0 && !must_wait())) read_fault = Fault::closed;
    return std::max<ssize_t>(count, 0);
  }

  std::size_t send(const void* source, std::size_t size, bool more) {
    const ssize_t count = ::send(socket.get(), source, size, MSG_NOSIGNAL | (more ? MSG_MORE : 0));
    if (count < 0 && !must_wait()) write_fault = Fault::closed;
    return std::max<ssize_t>(count, 0);
  }

  // Returns whether the outbox is now empty.
  bool flush(bool more) {
    if (sent < outbox.size()) sent += send(&outbox[sent], outbox.size() - sent, more);
    if (sent < outbox.size()) return false;
    outbox.clear();
    sent = 0;
    return true;
  }
};

BIO_METHOD* make_socket_method() {
  BIO_METHOD* method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "socket");
  expect_openssl(method != nullptr);
  BIO_meth_set_read_ex(method, [](BIO* bio, char* target, std::size_t size, std::size_t* count) {
    BIO_clear_retry_flags(bio);
    *count = static_cast<RawSocket*>(BIO_get_data(bio))->receive(target, size);
    if (*count == 0) BIO_set_retry_read(bio);
    return *count > 0 ? 1 : 0;
  });
  BIO_meth_set_write_ex(method, [](BIO* bio, const char* source, std::size_t size, std::size_t* count) {
    static_cast<RawSocket*>(BIO_get_data(bio))->outbox.append(source, size);
    *count = size;
    return 1;
  });
  BIO_meth_set_ctrl(method,
                    [](BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH ? 1L : 0L; });
  return method;
}

// OpenSSL takes a pre-shared key in the form of a session to resume.
int make_session(SSL* ssl, SSL_SESSION** session) {
  const auto& key = *static_cast<const std::string*>(SSL_get_app_data(ssl));
  *session = SSL_SESSION_new();
  return *session != nullptr &&
         SSL_SESSION_set1_master_key(*session, reinterpret_cast<const unsigned char*>(key.data()),
                                     key.size()) &&
         SSL_SESSION_set_cipher(*session, SSL_CIPHER_find(ssl, kAes128Gcm)) &&
         SSL_SESSION_set_protocol_version(*session, TLS1_3_VERSION);
}

SSL_CTX* make_context() {
  SSL_CTX* context = SSL_CTX_new(TLS_method());
  expect_openssl(context != nullptr && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 0 &&
                 SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") != 0);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_psk_use_session_callback(context, [](SSL* ssl, const EVP_MD*, const unsigned char** identity,
                                                   std::size_t* size, SSL_SESSION** session) {
    *identity = kIdentity;
    *size = sizeof kIdentity;
    return make_session(ssl, session);
  });
  SSL_CTX_set_psk_find_session_callback(
      context, [](SSL* ssl, const unsigned char*, std::size_t, SSL_SESSION** session) {
        return make_session(ssl, session);
      });
  return context;
}

}  // namespace

std::string random_key() {
  std::string key(kKeyBytes, '\0');
  expect_openssl(RAND_bytes(reinterpret_cast<unsigned char*>(key.data()), kKeyBytes) == 1);
  return key;
}

std::string key_from_secret(const std::string& secret) {
  constexpr int kRounds = 100'000;
  std::string key(kKeyBytes, '\0');
  expect_openssl(PKCS5_PBKDF2_HMAC(secret.data(), static_cast<int>(secret.size()), kIdentity,
                                   sizeof kIdentity, kRounds, EVP_sha256(), kKeyBytes,
                                   reinterpret_cast<unsigned char*>(key.data())) == 1);
  return key;
}

struct SecureSocket::State {
  RawSocket raw;
  std::string key;
  std::mutex mutex;
  std::unique_ptr<SSL, decltype(&SSL_free)> ssl{nullptr, SSL_free};  // null once it no longer encrypts
  std::uint64_t records_written = 0;
  // How many of the caller's bytes are in the outbox. They count as written once it is empty.
  std::size_t in_outbox = 0;

  // Takes what a call of OpenSSL returned. Its queue of errors must have been empty before that call.
  bool succeeded(int result) {
    if (result == 1) return true;
    const int error = SSL_get_error(ssl.get(), result);
    if (error == SSL_ERROR_WANT_READ) return false;
    raw.read_fault = raw.write_fault = Fault::forged;
    ERR_clear_error();
    return false;
  }
};

SecureSocket::SecureSocket(FileDescriptor socket, Side side, std::string key)
    : state_(new State{{std::move(socket)}, std::move(key)}) {
  static SSL_CTX* const context = make_context();
  static const BIO_METHOD* const method = make_socket_method();
  SSL* ssl = SSL_new(context);
  state_->ssl.reset(ssl);
  expect_openssl(ssl != nullptr);
  BIO* bio = BIO_new(method);
  expect_openssl(bio != nullptr);
  BIO_set_data(bio, &state_->raw);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl, bio, bio);
  SSL_set_app_data(ssl, &state_->key);
  if (side == Side::caller) {
    // No certificate is trusted, so a listener that offers one in place of the key is refused.
    SSL_set_verify(ssl, SSL_VERIFY_PEER, nullptr);
    SSL_set_connect_state(ssl);
  } else {
    SSL_set_accept_state(ssl);
  }
}

SecureSocket::~SecureSocket() = default;

const FileDescriptor& SecureSocket::socket() const { return state_->raw.socket; }
Fault SecureSocket::read_fault() const { return state_->raw.read_fault; }
Fault SecureSocket::write_fault() const { return state_->raw.write_fault; }

bool SecureSocket::shake_hands() {
  ERR_clear_error();
  const bool is_done = read_fault() == Fault::none && state_->succeeded(SSL_do_handshake(state_->ssl.get()));
  state_->raw.flush(false);
  return is_done;
}

bool SecureSocket::knows_the_key() const { return SSL_session_reused(state_->ssl.get()) == 1; }

void SecureSocket::stop_encrypting() { state_->ssl.reset(); }

std::size_t SecureSocket::read(std::span<std::byte> target) {
  if (target.empty() || read_fault() != Fault::none) return 0;
  if (!state_->ssl) return state_->raw.receive(target.data(), target.size());
  const std::lock_guard lock(state_->mutex);
  ERR_clear_error();
  std::size_t done = 0;
  for (std::size_t count = 0; done < target.size(); done += count) {
    if (!state_->succeeded(SSL_read_ex(state_->ssl.get(), &target[done], target.size() - done, &count)))
      break;
  }
  return done;
}

std::size_t SecureSocket::write(std::span<const std::byte> source, bool more) {
  if (source.empty() || write_fault() != Fault::none) return 0;
  const std::lock_guard lock(state_->mutex);
  RawSocket& raw = state_->raw;
  SSL* ssl = state_->ssl.get();
  if (ssl == nullptr) return raw.send(source.data(), source.size(), more);
  ERR_clear_error();
  std::size_t done = 0;
  for (std::size_t& batch = state_->in_outbox; done < source.size(); done += std::exchange(batch, 0)) {
    const std::size_t wanted = batch > 0 ? batch : std::min(source.size() - done, kBatchBytes);
    for (std::size_t count = 0; batch < wanted; batch += count) {
      if (!state_->succeeded(
              SSL_write_ex(ssl, &source[done + batch], std::min(wanted - batch, kRecordBytes), &count)))
        return done;
      if (++state_->records_written % kRecordsUnderOneKey == 0)
        SSL_key_update(ssl, SSL_KEY_UPDATE_NOT_REQUESTED);
    }
    if (!raw.flush(more || done + batch < source.size())) break;
  }
  return done;
}

}  // namespace trainrun
