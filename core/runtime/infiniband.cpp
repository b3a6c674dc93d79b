#include "core/runtime/infiniband.h"

#include <strings.h>

#include <cstdlib>
#include <filesystem>

#include "core/base/cores.h"

namespace trainrun {

// The same folder lists Ethernet cards that can do RDMA, whose networks are like any other.
bool has_infiniband() {
  if (const char* disabled = std::getenv("NCCL_IB_DISABLE"); disabled != nullptr && std::atoi(disabled) != 0)
    return false;
  if (const char* network = std::getenv("NCCL_NET");
      network != nullptr && ::strcasecmp(network, "Socket") == 0)
    return false;
  std::error_code absent;
  for (const auto& card : std::filesystem::directory_iterator("/sys/class/infiniband", absent)) {
    for (const auto& port : std::filesystem::directory_iterator(card.path() / "ports", absent)) {
      if (read_setting(port.path() / "link_layer") == "InfiniBand\n" &&
          read_setting(port.path() / "state").ends_with(" ACTIVE\n"))
        return true;
    }
  }
  return false;
}

void insist_on_infiniband() { ::setenv("NCCL_NET", "IB", 0); }

void keep_nccl_on_loopback() { ::setenv("NCCL_SOCKET_IFNAME", "=lo", 1); }

}  // namespace trainrun
