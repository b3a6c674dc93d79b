#include <charconv>

#include "cli/launch/external.h"
#include "core/base/hash.h"

namespace trainrun {
namespace {

struct Manager {
  const char* name;
  const char* rank;
  const char* size;
  // How many of the processes are on this machine.
  const char* local_size;
};

// A manager that runs inside another's allocation comes before it. A batch script has SLURM_PROCID too, but
// only what srun starts is part of a step.
constexpr Manager kManagers[] = {
    {"torchrun's variables", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"},
    {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"mpirun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"},
    {"Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ""},
};

std::string text_of(const Environment& environment, const char* name) {
  const auto found = environment.find(name);
  return found == environment.end() ? "" : found->second;
}

int number_of(const Environment& environment, const char* name, int least, int most) {
  const std::string text = text_of(environment, name);
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < least || value > most) {
    throw InputError("the variable {} must be a number from {} to {}, not '{}'.", name, least, most, text);
  }
  return value;
}

// "gpu[03-05,09],login1" starts with gpu03.
std::string first_slurm_host(std::string_view list) {
  std::string host;
  for (std::size_t i = 0; i < list.size() && list[i] != ','; ++i) {
    if (list[i] != '[') {
      host += list[i];
      continue;
    }
    host += list.substr(i + 1, list.find_first_of("-,]", i) - i - 1);
    i = std::min(list.find(']', i), list.size());
  }
  return host;
}

std::string meeting_address(const Environment& environment, const Manager& manager) {
  if (std::string address = text_of(environment, "MASTER_ADDR"); !address.empty()) return address;
  if (text_of(environment, manager.local_size) == text_of(environment, manager.size) ||
      (std::string_view(manager.name) == "Slurm" && text_of(environment, "SLURM_STEP_NUM_NODES") == "1")) {
    return "127.0.0.1";
  }
  for (const char* list : {"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST"}) {
    if (environment.contains(list)) return first_slurm_host(environment.at(list));
  }
  throw InputError(
      "{} is set, so this is one of several ranks, but nothing says where rank 0 runs. Set MASTER_ADDR "
      "to that host (with mpirun: -x MASTER_ADDR=HOST).",
      manager.rank);
}

int meeting_port(const Environment& environment) {
  if (!text_of(environment, "MASTER_PORT").empty()) {
    // torchrun keeps that port for a store of its own.
    const int taken = text_of(environment, "TORCHELASTIC_USE_AGENT_STORE") == "True" ? 1 : 0;
    return number_of(environment, "MASTER_PORT", 1, 65535 - taken) + taken;
  }
  std::string job;
  for (const char* name : {"SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE"})
    job += text_of(environment, name) + '/';
  const PortRange range;
  return range.first + static_cast<int>(hash_bytes(job) % (range.last - range.first + 1));
}

}  // namespace

std::optional<ExternalStart> detect_external_start(const Environment& environment) {
  for (const Manager& manager : kManagers) {
    if (text_of(environment, manager.rank).empty() || text_of(environment, manager.size).empty()) continue;
    const int size = number_of(environment, manager.size, 1, kMaxNodes);
    if (size == 1) return std::nullopt;
    return ExternalStart{manager.name, number_of(environment, manager.rank, 0, size - 1), size,
                         meeting_address(environment, manager), meeting_port(environment)};
  }
  return std::nullopt;
}

}  // namespace trainrun
