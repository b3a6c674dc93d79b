#include "cli/system/machine.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sched.h>
#include <sys/random.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <fstream>
#include <sstream>

#include "cli/system/process.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;

std::string read_setting(const fs::path& path) {
  std::string text;
  std::getline(std::ifstream(path), text, '\0');
  return text;
}

std::string namespace_id(const char* kind) {
  std::error_code error;
  return fs::read_symlink(fs::path("/proc/self/ns") / kind, error);
}

double quota_of_group(const fs::path& group) {
  // Version 2 keeps both numbers in one file, version 1 in two.
  std::istringstream text(read_setting(group / "cpu.max") + read_setting(group / "cpu.cfs_quota_us") +
                          read_setting(group / "cpu.cfs_period_us"));
  double quota = 0;
  double period = 0;
  return text >> quota >> period && quota > 0 && period > 0 ? quota / period : INFINITY;
}

std::vector<NetworkInterface> list_interfaces() {
  std::vector<NetworkInterface> interfaces;
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return interfaces;
  const auto ipv4 = [](const sockaddr* address) {
    return ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr);
  };
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    if ((entry->ifa_flags & IFF_UP) == 0) continue;
    const std::string speed = read_setting(fs::path("/sys/class/net") / entry->ifa_name / "speed");
    interfaces.push_back({entry->ifa_name, ipv4(entry->ifa_addr), ipv4(entry->ifa_netmask),
                          std::max(0, std::atoi(speed.c_str()))});
  }
  ::freeifaddrs(first);
  return interfaces;
}

}  // namespace

double cpu_quota(const fs::path& cgroup_root, const std::string& membership) {
  double quota = INFINITY;
  std::istringstream lines(membership);
  for (std::string id, controllers, path;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, path);) {
    if (!controllers.empty() && (',' + controllers + ',').find(",cpu,") == std::string::npos) continue;
    fs::path group = cgroup_root / controllers;
    quota = std::min(quota, quota_of_group(group));
    for (const fs::path& part : fs::path(path).relative_path()) {
      quota = std::min(quota, quota_of_group(group /= part));
    }
  }
  return quota;
}

Machine describe_this_machine() {
  char hostname[HOST_NAME_MAX + 1] = {};
  ::gethostname(hostname, HOST_NAME_MAX);
  const std::string boot = read_setting("/proc/sys/kernel/random/boot_id");

  cpu_set_t allowed[8] = {};
  ::sched_getaffinity(0, sizeof allowed, allowed);
  const int cpus = CPU_COUNT_S(sizeof allowed, allowed);
  const std::string membership = read_setting("/proc/self/cgroup");
  const double quota = cpu_quota("/sys/fs/cgroup", membership);
  // Containers with a quota each have their own share of the same CPUs.
  const std::string quota_id = quota < cpus ? membership + namespace_id("cgroup") : "";

  return {.hostname = hostname,
          .network_id = boot + namespace_id("net"),
          .memory_id = boot + namespace_id("net") + namespace_id("pid") + namespace_id("ipc"),
          .cores_id = boot + std::string(reinterpret_cast<const char*>(allowed), sizeof allowed) + quota_id,
          .devices_id = boot + environment_variable("CUDA_VISIBLE_DEVICES").value_or(""),
          .cores = std::max(1, static_cast<int>(std::min<double>(cpus, quota))),
          .interfaces = list_interfaces()};
}

std::string random_token() {
  std::uint64_t bits[2];
  if (::getentropy(bits, sizeof bits) != 0) throw Error("the system gives no random numbers.");
  return fmt::format("{:016x}{:016x}", bits[0], bits[1]);
}

}  // namespace trainrun
