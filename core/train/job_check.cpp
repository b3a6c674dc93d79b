#include "core/train/job_check.h"

#include <algorithm>

#include "core/runtime/backends.h"
#include "core/train/remarks.h"
#include "core/train/training_job.h"
#include "core/train/worker_state.h"

namespace trainrun {
namespace {

void note_as_inputs(const Config& files) {
  if (files.is_scalar()) {
    files.path();
  } else if (files.is_list()) {
    for (const Config& item : files.items()) note_as_inputs(item);
  } else {
    for (const std::string& key : files.keys()) note_as_inputs(files[key]);
  }
}

}  // namespace

Config::Names training_keys() {
  return {"strategy", "device", "model", "data", "loss", "optimizer", "train"};
}

std::string check_device(const Config& job, const Topology& topology, bool devices_are_here) {
  read_device(job["device"]);
  // A node that lists its devices may share them.
  int devices_needed = 0;
  for (const TopologyNode& node : topology.nodes) devices_needed += node.devices.empty() ? node.workers : 0;
  return devices_are_here ? settle_device(job["device"], std::max(devices_needed, 1)).remark : "";
}

void check_program_job(const Config& job, const Topology& topology, bool devices_are_here) {
  check_device(job, topology, devices_are_here);
  read_axes(job["strategy"], topology);
  // Only the program can open them, and they must travel with it.
  for (const Config& files :
       {job["model"]["from"], job["model"]["weights"], job["data"]["train"], job["data"]["eval"]})
    note_as_inputs(files);
}

CheckedJob check_training_job(const Config& job, const Topology& topology, bool devices_are_here) {
  const std::string device_remark = check_device(job, topology, devices_are_here);
  const TrainingJob setup(job, topology);
  setup.job.model->artifacts();
  // The strategies' own checks need no more than the first and the last rank's share.
  for (const int rank : std::set{0, topology.workers() - 1}) {
    RankPlan(setup.job, setup.sample, rank).compile(Mode::train, [](const KernelSpec&) { return 0; });
  }
  CheckedJob checked{
      .steps = setup.steps, .layout = describe_layout(setup.job.axes), .identity = setup.identity()};
  checked.description =
      fmt::format("Training {} ({} parameters) on {} samples for {} steps: {}{} ({})",
                  job["model"]["type"].text(), setup.parameter_count(), setup.data.train->size(), setup.steps,
                  topology.workers() == 1 ? "1 worker" : fmt::format("{} workers", topology.workers()),
                  devices_are_here ? " on " + job["device"].text() : "", checked.layout) +
      device_remark + remark_on_batch_norm(RankPlan(setup.job, setup.sample, 0), setup.parameters) +
      first_warnings(setup.data);
  checked.checkpoint_bytes =
      (WeightLayout(setup.parameters).bytes(DType::f32) + setup.job.optimizer.state_bytes(setup.parameters)) *
      mesh_of(setup.job.axes).teams;
  return checked;
}

bool is_asynchronous(const Config& job, const Topology& topology) {
  return read_axes(job["strategy"], topology).front().has(TRAINRUN_ASYNCHRONOUS);
}

}  // namespace trainrun
