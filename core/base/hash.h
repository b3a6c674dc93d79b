#pragma once

#include <cstdint>
#include <string_view>

namespace trainrun {

// XXH3, which is the same on every machine and in every release. Chain calls through `seed`.
std::uint64_t hash_bytes(std::string_view bytes, std::uint64_t seed = 0);

// The Philox key of the random numbers that belong to `name` in a job with this seed.
inline std::uint64_t random_key(std::uint64_t seed, std::string_view name) { return hash_bytes(name, seed); }

}  // namespace trainrun
