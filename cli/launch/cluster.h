#pragma once

#include "cli/job.h"
#include "cli/launch/host.h"
#include "cli/launch/shipment.h"

namespace trainrun {

// A job's hosts, from the first contact until their ranks can start.
class Cluster {
 public:
  // Starts an agent for each node, unless `external` already holds the agents, and examines every host.
  // Starts no rank and copies none of the job's files.
  explicit Cluster(const Job& job, Hosts external = {});

  Hosts& hosts() { return hosts_; }
  // Prints every problem of every host. Returns the exit status that they call for, or 0 if there are none.
  int report_problems() const;
  // Copies the job's files to the hosts that lack them. That too may add problems.
  void deliver();
  // The job as a rank on that host reads it.
  std::string job_text(const Host& host) const;

 private:
  void connect(Host& host) const;
  Prepare describe_needs(const Host& host) const;
  void examine(Host& host, const std::vector<std::uint64_t>& fingerprints);
  std::string inputs_folder(const Host& host) const;
  std::vector<std::string> host_inputs(Host::Kind kind) const;

  const Job& job_;
  const std::vector<Config::Input> inputs_;
  std::string backend_;
  Hosts hosts_;
  Shipment shipment_;
  std::vector<std::vector<std::string>> missing_objects_;
};

// Whether a node is this machine, so that its agent needs no SSH.
bool is_this_machine(const TopologyNode& node, const Machine& machine);

}  // namespace trainrun
