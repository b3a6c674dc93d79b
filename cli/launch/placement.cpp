#include "cli/launch/placement.h"

#include <algorithm>
#include <map>

#include "core/comm/sockets.h"

namespace trainrun {
namespace {

struct Load {
  int workers = 0;
  int servers = 0;
};

std::vector<PlacedRank> number_ranks(const Hosts& hosts) {
  std::vector<PlacedRank> ranks;
  for (const bool is_server : {false, true}) {
    int number = 0;
    for (std::size_t host = 0; host < hosts.size(); ++host) {
      for (int i = 0; i < (is_server ? hosts[host].node.servers : hosts[host].node.workers); ++i) {
        ranks.push_back({host, is_server, number++, {}, {.id = static_cast<int>(ranks.size())}});
      }
    }
  }
  return ranks;
}

// All workers on a machine get the same number of threads, since the slowest sets the pace.
void share_cores(PlacedRank& rank, int cores, const Load& load, std::optional<int> threads) {
  const int fair = std::max(1, cores / (load.workers + load.servers));
  const int busy = load.workers * threads.value_or(fair) + load.servers * fair;
  rank.resources.threads = rank.is_server ? fair : threads.value_or(fair);
  rank.resources.spare_cores = busy < cores;
  (threads ? rank.launch.variables : rank.launch.defaults)
      .emplace_back("OMP_NUM_THREADS", std::to_string(rank.resources.threads));
  if (busy > cores) rank.launch.defaults.emplace_back("OMP_WAIT_POLICY", "passive");
}

}  // namespace

std::vector<PlacedRank> place_ranks(const Hosts& hosts, std::optional<int> threads) {
  std::map<std::string, Load> load_on_cores;
  std::map<int, int> workers_on_node;
  int workers = 0;
  for (const Host& host : hosts) {
    load_on_cores[host.machine.cores_id].workers += host.node.workers;
    load_on_cores[host.machine.cores_id].servers += host.node.servers;
    if (host.node.workers > 0) workers_on_node[host.node_index] += host.node.workers;
    workers += host.node.workers;
  }

  std::vector<PlacedRank> ranks = number_ranks(hosts);
  const Host& master = hosts[ranks.at(0).host];
  std::map<int, int> next_local_rank;
  std::map<std::string, int> next_device;
  for (PlacedRank& rank : ranks) {
    const Host& host = hosts[rank.host];
    rank.launch.defaults = {{"GLOO_SOCKET_IFNAME", host.interface.name},
                            {"NCCL_SOCKET_IFNAME", '=' + host.interface.name},
                            {"PYTHONUNBUFFERED", "1"}};
    rank.launch.variables = {{"TRAINRUN_ROLE", rank.is_server ? "server" : "worker"}};
    share_cores(rank, host.machine.cores, load_on_cores[host.machine.cores_id], threads);
    if (rank.is_server) continue;

    const int local_rank = next_local_rank[host.node_index]++;
    const int own_devices = static_cast<int>(host.node.devices.size());
    rank.resources.device_index =
        own_devices > 0 ? local_rank % own_devices : next_device[host.machine.devices_id]++;
    const auto set = [&](const char* name, const auto& value) {
      rank.launch.variables.emplace_back(name, fmt::format("{}", value));
    };
    set("RANK", rank.number);
    set("WORLD_SIZE", workers);
    set("LOCAL_RANK", local_rank);
    set("LOCAL_WORLD_SIZE", workers_on_node[host.node_index]);
    set("GROUP_RANK", next_local_rank.size() - 1);
    set("MASTER_ADDR", format_address(master.interface.address));
    set("MASTER_PORT", master.port);
  }
  return ranks;
}

}  // namespace trainrun
