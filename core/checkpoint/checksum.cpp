#include "core/checkpoint/checksum.h"

#include <fmt/core.h>
#include <xxhash.h>

namespace trainrun {

Checksum::Checksum() : state_(XXH3_createState(), XXH3_freeState) {
  XXH3_64bits_reset(static_cast<XXH3_state_t*>(state_.get()));
}

void Checksum::add(std::string_view bytes) {
  XXH3_64bits_update(static_cast<XXH3_state_t*>(state_.get()), bytes.data(), bytes.size());
}

std::string Checksum::text() const {
  return fmt::format("{:016x}", XXH3_64bits_digest(static_cast<XXH3_state_t*>(state_.get())));
}

}  // namespace trainrun
