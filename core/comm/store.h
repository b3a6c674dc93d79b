#pragma once

#include <chrono>
#include <string>

namespace trainrun {

// A table that all ranks of a job share, through which they find each other. Values are any bytes.
// Safe to call from several threads.
class Store {
 public:
  virtual ~Store() = default;
  virtual void set(const std::string& key, const std::string& value) = 0;
  // Waits for `key`, which rank `writer` sets. After `timeout`, throws a PeerError that names that rank.
  virtual std::string get(const std::string& key, int writer, std::chrono::milliseconds timeout) = 0;
};

}  // namespace trainrun
