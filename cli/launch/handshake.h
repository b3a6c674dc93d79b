#pragma once

#include <optional>
#include <string>

#include "core/control/file_descriptor.h"

// How the processes of an externally started job prove to each other that they hold its secret, without
// sending it. The launcher sends a challenge; the visitor answers with its rank, a challenge of its own and a
// proof; the launcher answers with its proof. Every message has a fixed size.

namespace trainrun {

// TRAINRUN_SECRET or, without it, the content of a private file in the home folder that the first use makes.
std::string job_secret();

// The launcher's side of one connection.
class Doorkeeper {
 public:
  Doorkeeper(FileDescriptor socket, std::string secret);

  const FileDescriptor& socket() const { return socket_; }
  // Reads what has arrived. Returns the visitor's rank once it is proven; closes the socket on anyone else.
  std::optional<int> hear();
  // Returns the socket to a proven visitor, which is told so.
  FileDescriptor admit();

 private:
  FileDescriptor socket_;
  std::string secret_;
  std::string challenge_;
  std::string heard_;
};

// The visitor's side. False unless the other end admits it and holds the secret too.
bool introduce(const FileDescriptor& socket, const std::string& secret, int rank);

}  // namespace trainrun
