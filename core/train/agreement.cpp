#include "core/train/agreement.h"

#include <fmt/ranges.h>

#include "core/base/error.h"
#include "core/base/hash.h"

namespace trainrun {

void agree(const Network& network, const std::vector<int>& members, const std::string& what,
           std::uint64_t hash) {
  if (members.size() == 1) return;
  const std::string key = fmt::format("agree/{}/{}", members[0], what);
  if (network.rank == members[0]) return network.store->set(key, std::to_string(hash));
  if (network.store->get(key, members[0], network.timeout) == std::to_string(hash)) return;
  throw InputError("ranks {} and {} differ in {}. Every host needs the same files and the same plugins.",
                   members[0], network.rank, what);
}

void agree_with_all(const Network& network, const std::string& what, std::uint64_t hash) {
  agree(network, Mesh{{network.size()}}.line(network.rank, 0), what, hash);
}

void agree_on_collectives(const Network& network, const Mesh& mesh, const Program& program,
                          const std::string& pass) {
  std::vector<std::uint64_t> hashes(mesh.axes(), 0);
  for (const Transfer& transfer : program.transfers) {
    if (transfer.is_message()) continue;
    const std::string call =
        fmt::format("{} {} {} {}", static_cast<int>(transfer.kind), name_of(transfer.spec.dtype),
                    transfer.spec.count(), transfer.offsets);
    hashes[transfer.axis] = hash_bytes(call, hashes[transfer.axis]);
  }
  for (int axis = 0; axis < mesh.axes(); ++axis) {
    agree(network, mesh.line(network.rank, axis),
          fmt::format("the collectives of {} on strategy {}", pass, axis), hashes[axis]);
  }
}

}  // namespace trainrun
