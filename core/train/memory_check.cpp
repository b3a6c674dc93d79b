#include "core/train/memory_check.h"

#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "core/checkpoint/settings.h"
#include "core/train/best_weights.h"
#include "kernels/optimizer_math.h"

namespace trainrun {
namespace {

std::string memory_advice(const MemoryNeeds& needs, const Config& job) {
  if (needs.activations <= needs.total() / 2)
    return "Choose a strategy that splits the model over more workers, or freeze a part of it.";
  std::string advice = "Lower train.micro_batch_size";
  if (!job["train"]["recompute"].flag_or(false)) advice += ", or set train.recompute";
  // A CPU's kernels convert bf16 to fp32 in memory of their own, so there it takes more.
  if (!computes_on_cpu(job) && job["train"]["precision"].text() != "bf16")
    advice += ", or set train.precision: bf16";
  return advice + ".";
}

MemoryDemand demand_of_node(const MemoryDemand& own, RankRuntime& runtime) {
  const std::vector<int>& nodes = runtime.network().node_of_rank;
  MemoryDemand sum = own;
  const std::array parts{&sum.device.weights,     &sum.device.gradients, &sum.device.optimizer,
                         &sum.device.activations, &sum.save_copy,        &sum.best_copy};
  const int node = nodes[runtime.network().rank];
  std::vector<double> all(parts.size() * (std::ranges::max(nodes) + 1));
  double* of_node = &all[parts.size() * node];
  for (std::size_t part = 0; part < parts.size(); ++part) of_node[part] = static_cast<double>(*parts[part]);
  runtime.host_world().all_reduce(runtime.host_stream(), all.data(), all.data(), std::ssize(all), DType::f64,
                                  Reduction::sum);
  for (std::size_t part = 0; part < parts.size(); ++part)
    *parts[part] = static_cast<std::size_t>(of_node[part]);
  sum.workers = static_cast<int>(std::ranges::count(nodes, node));
  return sum;
}

}  // namespace

MemoryDemand MemoryDemand::of(const RankPlan& plan, const Pass& pass) {
  MemoryDemand demand{.device = plan.memory_needs(pass), .workers = 1};
  const JobSpec& job = plan.job();
  if (pass.program.buckets.empty()) return demand;
  const int state_slots = OptimizerSettings(job.optimizer.attributes()).state_slots();
  std::int64_t saved = 0;
  for (const Parameter& parameter : pass.parameters) {
    if (parameter.piece.held() && !parameter.served)
      saved += parameter.piece.counted().size() * (1 + (parameter.trainable ? state_slots : 0));
    if (!job.settings.early_stop || !BestWeights::covers(parameter)) continue;
    demand.best_copy += parameter.piece.stored.size() * sizeof(float);
    saved += BestWeights::saved_part(parameter.piece).size();
  }
  if (CheckpointSettings(job.config["checkpoint"]).enabled) demand.save_copy = saved * sizeof(float);
  return demand;
}

MemoryDemand& MemoryDemand::operator+=(const MemoryDemand& other) {
  device.weights += other.device.weights;
  device.gradients += other.device.gradients;
  device.optimizer += other.device.optimizer;
  device.activations += other.device.activations;
  save_copy += other.save_copy;
  best_copy += other.best_copy;
  workers += other.workers;
  return *this;
}

bool computes_on_cpu(const Config& job) { return job["device"].text() == "cpu"; }

std::string expect_room(const MemoryDemand& demand, std::size_t available, const Config& job,
                        const std::string& who) {
  const bool is_cpu = computes_on_cpu(job);
  const std::size_t total = demand.total(is_cpu);
  if (total <= available) return "";
  const MemoryNeeds& needs = demand.device;
  std::string text = fmt::format(
      "{} needs {} MiB {} and {} MiB are free: weights {}, gradients {}, optimiser {}, activations {}", who,
      total >> 20, demand.workers > 1 ? fmt::format("for {} workers", demand.workers) : "on its device",
      available >> 20, needs.weights >> 20, needs.gradients >> 20, needs.optimizer >> 20,
      needs.activations >> 20);
  if (is_cpu && demand.best_copy > 0) text += fmt::format(", the best weights {}", demand.best_copy >> 20);
  if (is_cpu && demand.save_copy > 0) text += fmt::format(", a save's copy {}", demand.save_copy >> 20);
  if (is_cpu && total - demand.save_copy <= available)
    return text + ". It trains without that copy, and so pauses while a checkpoint is written.";
  throw InputError("{}. {} 'trainrun plan' shows what a setting saves.", text, memory_advice(needs, job));
}

std::string expect_room_for_worker(const MemoryDemand& own, RankRuntime& runtime, const Config& job) {
  // This is read first, since the other workers allocate as soon as they have the sum.
  const std::size_t available = runtime.device().memory_statistics().available;
  const Network& network = runtime.network();
  const MemoryDemand demand = computes_on_cpu(job) && network.size() > 1 ? demand_of_node(own, runtime) : own;
  return expect_room(demand, available, job,
                     fmt::format("{}rank {}", demand.workers > 1 ? "the node of " : "", network.rank));
}

}  // namespace trainrun
