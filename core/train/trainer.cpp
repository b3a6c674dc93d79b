#include "core/train/trainer.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <deque>
#include <utility>

#include "core/base/activity.h"
#include "core/checkpoint/settings.h"
#include "core/io/atomic_file.h"
#include "core/runtime/backends.h"
#include "core/serving/serving.h"
#include "core/train/asynchronous_steps.h"
#include "core/train/evaluation.h"
#include "core/train/export.h"
#include "core/train/own_data.h"
#include "core/train/remarks.h"
#include "core/train/training_job.h"
#include "core/train/worker_state.h"

namespace trainrun {
namespace {

class Trainer {
 public:
  explicit Trainer(Session& session)
      : session_(session),
        setup_(session.job(), read_topology(session.job()["nodes"])),
        checkpoints_(session.checkpoints()),
        saving_(session.job()["checkpoint"]),
        progress_{.layout = describe_layout(setup_.job.axes), .identity = setup_.identity()},
        samples_(setup_, session.network().rank, steps_taken(&checkpoints_)),
        worker_(setup_.start_worker(session.network(), session.resources(), &checkpoints_)),
        saver_(checkpoints_, worker_->runtime()) {
    if (checkpoints_.resumed() == nullptr) return;
    progress_.step = checkpoints_.resumed()->step;
    for (const double loss : checkpoints_.resumed()->eval_losses) observe(loss);
  }

  void run() {
    if (setup_.job.is_asynchronous()) return run_asynchronously();
    report(StartReport{setup_.steps, setup_.steps_per_epoch, setup_.parameter_count()});
    loader_ = worker_->training_loader(samples_.sequence());
    last_finish_ = std::chrono::steady_clock::now();
    while (progress_.step < setup_.steps) {
      if (take_step(++progress_.step) != Order::save_and_stop) continue;
      // No rank may leave while another still needs it.
      worker_->runtime().host_world().barrier(worker_->runtime().host_stream());
      return dismiss_servers();
    }
    if (setup_.steps == 0 && setup_.data.eval) evaluate_at(0);
    export_model();
  }

 private:
  using Order = CheckpointLink::Order;

  Order take_step(std::int64_t step) {
    activity::enter("reading data", step);
    const LoadedBatch batch = loader_->take();
    activity::enter("training", step);
    under_way_.push_back({.step = step, .samples = batch.samples, .lr = setup_.schedule.at(step)});
    worker_->begin_step(
        batch, step, under_way_.back().lr,
        {setup_.what_follows(step), worker_->serving() != nullptr ? loader_->peek() : nullptr});

    const Order order = checkpoints_.after_step(step);
    const bool is_last = step == setup_.steps || order == Order::save_and_stop;
    const bool is_due =
        is_last || order == Order::save || (saving_.every_steps && step % *saving_.every_steps == 0);
    while (std::ssize(under_way_) > (is_due || setup_.evaluates_after(step) ? 0 : worker_->steps_ahead()))
      finish_step();
    progress_.best = false;
    if (setup_.evaluates_after(step)) evaluate_at(step);
    if (saving_.enabled && (is_due || (saving_.keep_best && progress_.best))) save(!is_last);
    return order;
  }

  void save(bool in_background) {
    activity::enter("saving", progress_.step);
    if (leads_servers()) worker_->serving()->order_save(progress_.step, in_background);
    saver_.save(worker_->state(), progress_, in_background);
  }

  bool leads_servers() const { return session_.network().rank == 0 && worker_->serving() != nullptr; }
  void dismiss_servers() {
    if (leads_servers()) worker_->serving()->channel.dismiss_servers();
  }

  void observe(double eval_loss) {
    progress_.best =
        std::ranges::all_of(progress_.eval_losses, [&](double earlier) { return eval_loss < earlier; });
    progress_.eval_losses.push_back(eval_loss);
    setup_.schedule.observe(eval_loss);
  }

  template <typename Report>
  void report(const Report& news) {
    if (session_.network().rank == 0) session_.report(news);
  }

  // Only rank 0 evaluates and saves, between its batches, and nobody waits for it.
  void run_asynchronously() {
    AsynchronousSteps steps(setup_, *worker_, samples_.sequence());
    // The launcher's orders count this worker's own steps.
    for (std::int64_t own = progress_.step; const std::optional<StepResult> result = steps.take();) {
      expect_finite("loss", result->loss, steps.batch());
      expect_finite("gradient", result->grad_norm, steps.batch());
      if (!leads_servers()) continue;
      // There is nothing new to save before the first update.
      if (steps.finished() == progress_.step) continue;
      const Order order = checkpoints_.after_step(++own);
      catch_up(steps.finished(), order);
      if (order == Order::save_and_stop) return dismiss_servers();
    }
    if (!leads_servers()) return;
    if (setup_.steps == 0 && setup_.data.eval) evaluate_at(0);
    catch_up(setup_.steps, Order::save_and_stop);
    export_model();
  }

  // Does what has fallen due since rank 0 last looked.
  void catch_up(std::int64_t finished, Order order) {
    const std::int64_t before = std::exchange(progress_.step, finished);
    const auto passed = [&](std::int64_t period) { return finished / period > before / period; };
    const bool ends = finished == setup_.steps && finished > before;
    progress_.best = false;
    if (setup_.data.eval && (ends || passed(setup_.job.settings.eval_every.value_or(setup_.steps_per_epoch))))
      evaluate_at(finished);
    const bool is_due = order != Order::go_on || (saving_.every_steps && passed(*saving_.every_steps)) ||
                        (saving_.keep_best && progress_.best);
    if (saving_.enabled && is_due && finished > before) save(order != Order::save_and_stop);
  }

  void expect_finite(const char* what, double value, std::int64_t step) const {
    if (std::isfinite(value)) return;
    const std::string message = fmt::format(
        "the {} is {} at step {}. Lower 'optimizer.lr', set 'train.clip_grad_norm', or look for NaN and "
        "unscaled values in the data and the weights.",
        what, std::isnan(value) ? "NaN" : "infinite", step);
    // All ranks see it. The others defer to rank 0, so that its last metrics arrive before it is stopped.
    if (session_.network().rank != 0) throw PeerError("{}", message);
    throw Error("{}", message);
  }

  void finish_step() {
    StepReport step = std::move(under_way_.front());
    under_way_.pop_front();
    StepResult result = worker_->finish_step();
    loader_->release();
    expect_finite("loss", result.loss, step.step);
    expect_finite("gradient", result.grad_norm, step.step);
    const auto now = std::chrono::steady_clock::now();
    step.step_ms = std::chrono::duration<double, std::milli>(now - std::exchange(last_finish_, now)).count();
    step.loss = result.loss;
    step.grad_norm = result.grad_norm;
    step.plugin_metrics = std::move(result.plugin_metrics);
    report(step);
  }

  void evaluate_at(std::int64_t step) {
    activity::enter("evaluating", step);
    EvalReport result = evaluate(*worker_, *setup_.data.eval);
    result.step = step;
    expect_finite("evaluation loss", result.loss, step);
    observe(result.loss);
    report(result);
    last_finish_ = std::chrono::steady_clock::now();
  }

  void export_model() {
    activity::enter("writing the model");
    const bool writes = session_.network().rank == 0;
    const std::filesystem::path folder = writes ? session_.artifact_folder() : "";
    export_weights(*worker_, folder / "model.safetensors");
    if (!writes) return;
    setup_.job.model->write_trained(folder);
    for (const auto& artifacts : {setup_.data.artifacts, setup_.job.model->artifacts()}) {
      for (const DataArtifact& artifact : artifacts)
        write_file_atomically(folder / artifact.name, artifact.content);
    }
    dismiss_servers();
  }

  Session& session_;
  TrainingJob setup_;
  CheckpointLink& checkpoints_;
  CheckpointSettings saving_;
  Manifest progress_;
  TrainingSamples samples_;
  std::unique_ptr<Worker> worker_;
  ShardSaver saver_;
  std::unique_ptr<BatchLoader> loader_;
  std::deque<StepReport> under_way_;
  std::chrono::steady_clock::time_point last_finish_;
};

}  // namespace

Config::Names training_keys() {
  return {"strategy", "device", "model", "data", "loss", "optimizer", "train"};
}

CheckedJob check_training_job(const Config& job, const Topology& topology, bool devices_are_here) {
  read_device(job["device"]);
  // A node that lists its devices may share them.
  int devices_needed = 0;
  for (const TopologyNode& node : topology.nodes) devices_needed += node.devices.empty() ? node.workers : 0;
  const SettledDevice device =
      devices_are_here ? settle_device(job["device"], std::max(devices_needed, 1)) : SettledDevice();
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
                  devices_are_here ? " on " + device.name : "", checked.layout) +
      device.remark + remark_on_batch_norm(RankPlan(setup.job, setup.sample, 0), setup.parameters) +
      first_warnings(setup.data);
  checked.checkpoint_bytes =
      (WeightLayout(setup.parameters).bytes(DType::f32) + setup.job.optimizer.state_bytes(setup.parameters)) *
      mesh_of(setup.job.axes).teams;
  return checked;
}

bool is_asynchronous(const Config& job, const Topology& topology) {
  return read_axes(job["strategy"], topology).front().has(TRAINRUN_ASYNCHRONOUS);
}

void train(Session& session) { Trainer(session).run(); }

}  // namespace trainrun
