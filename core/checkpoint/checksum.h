#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace trainrun {

// The XXH3 of a stream of bytes, as `xxhsum -H3` prints it.
class Checksum {
 public:
  Checksum();
  void add(std::string_view bytes);
  std::string text() const;

 private:
  std::shared_ptr<void> state_;
};

}  // namespace trainrun
