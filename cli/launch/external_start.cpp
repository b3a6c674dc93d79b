#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <charconv>

#include "cli/launch/external.h"
#include "core/base/cores.h"
#include "core/base/hash.h"

namespace trainrun {
namespace {

struct Manager {
  const char* name;
  const char* rank;
  const char* size;
  // How many of the processes are on this machine.
  const char* local_size;
  // What tells its jobs apart.
  std::array<const char*, 2> job_id;
};

// A manager that runs inside another's allocation comes before it. A batch script has SLURM_PROCID too, but
// only what srun starts is part of a step.
constexpr Manager kManagers[] = {
    {"torchrun's variables",
     "RANK",
     "WORLD_SIZE",
     "LOCAL_WORLD_SIZE",
     {"TORCHELASTIC_RUN_ID", "SLURM_JOB_ID"}},
    {"mpirun",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE", "SLURM_JOB_ID"}},
    {"mpirun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", {"PMIX_NAMESPACE", "SLURM_JOB_ID"}},
    {"Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "", {"SLURM_STEP_ID", "SLURM_JOB_ID"}},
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

// The shell of `srun --pty` is the first task of a step whose others have ended, and what is typed there runs
// alone. Only an interactive shell gives its commands a process group of their own. The tasks of a further
// srun in that shell inherit the variable, but have no terminal.
bool was_typed_in_slurms_shell(const Environment& environment) {
  if (!environment.contains("SLURM_PTY_PORT") || text_of(environment, "SLURM_PROCID") != "0") return false;
  const pid_t task = std::atoi(text_of(environment, "SLURM_TASK_PID").c_str());
  const FileDescriptor terminal(::open("/dev/tty", O_RDONLY | O_CLOEXEC));
  return terminal.get() >= 0 && ::getpgid(task) != ::getpgrp();
}

// A batch script that was submitted from such a shell inherits the variables of its step. The script's parent
// is called "slurmstepd: [JOB.batch]".
bool is_in_batch_script(const Environment& environment) {
  const std::string status = read_setting("/proc/" + text_of(environment, "SLURM_TASK_PID") + "/status");
  constexpr std::string_view kParent = "\nPPid:";
  const std::size_t field = status.find(kParent);
  if (field == std::string::npos) return false;
  const pid_t parent = std::atoi(status.c_str() + field + kParent.size());
  return read_setting(fmt::format("/proc/{}/cmdline", parent)).find(".batch]") != std::string::npos;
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

// A job on one machine meets at loopback, whatever name the manager has for that machine.
std::string meeting_address(const Environment& environment, const Manager& manager) {
  if (text_of(environment, manager.local_size) == text_of(environment, manager.size) ||
      (std::string_view(manager.name) == "Slurm" && text_of(environment, "SLURM_STEP_NUM_NODES") == "1")) {
    return "127.0.0.1";
  }
  if (std::string address = text_of(environment, "MASTER_ADDR"); !address.empty()) return address;
  // The step in which mpirun starts its helpers leaves out the first node.
  const bool is_slurms_step = std::string_view(manager.name) == "Slurm";
  for (const char* list : {is_slurms_step ? "SLURM_STEP_NODELIST" : "", "SLURM_JOB_NODELIST"}) {
    if (environment.contains(list)) return first_slurm_host(environment.at(list));
  }
  throw InputError(
      "{} is set, so this is one of several ranks, but nothing says where rank 0 runs. Set MASTER_ADDR "
      "to that host (with mpirun: -x MASTER_ADDR=HOST).",
      manager.rank);
}

int meeting_port(const Environment& environment, const std::string& job_id) {
  if (!text_of(environment, "MASTER_PORT").empty()) {
    // torchrun keeps that port for a store of its own.
    const int taken = text_of(environment, "TORCHELASTIC_USE_AGENT_STORE") == "True" ? 1 : 0;
    return number_of(environment, "MASTER_PORT", 1, 65535 - taken) + taken;
  }
  const PortRange range;
  return range.first + static_cast<int>(hash_bytes(job_id) % (range.last - range.first + 1));
}

}  // namespace

std::optional<ExternalStart> detect_external_start(const Environment& environment) {
  for (const Manager& manager : kManagers) {
    if (text_of(environment, manager.rank).empty() || text_of(environment, manager.size).empty()) continue;
    // srun --mpi=pmi2 sets these too. Only mpirun also says how many processes are on this machine.
    if (std::string_view(manager.rank) == "PMI_RANK" && !environment.contains(manager.local_size) &&
        text_of(environment, "SLURM_STEP_NUM_TASKS") == text_of(environment, manager.size))
      continue;
    const int size = number_of(environment, manager.size, 1, kMaxNodes);
    if (size == 1) return std::nullopt;
    if (std::string_view(manager.name) == "Slurm" &&
        (was_typed_in_slurms_shell(environment) || is_in_batch_script(environment))) {
      return std::nullopt;
    }
    const std::string job_id =
        text_of(environment, manager.job_id[0]) + '/' + text_of(environment, manager.job_id[1]);
    const bool id_is_unique = &manager != kManagers && !text_of(environment, manager.job_id[0]).empty();
    return ExternalStart{manager.name,
                         number_of(environment, manager.rank, 0, size - 1),
                         size,
                         meeting_address(environment, manager),
                         meeting_port(environment, job_id),
                         job_id,
                         id_is_unique};
  }
  return std::nullopt;
}

}  // namespace trainrun
