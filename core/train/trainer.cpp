#include "core/train/trainer.h"

#include <fmt/ranges.h>

#include <chrono>
#include <cmath>
#include <deque>
#include <utility>

#include "core/io/atomic_file.h"
#include "core/runtime/backends.h"
#include "core/train/evaluation.h"
#include "core/train/export.h"
#include "core/train/training_job.h"

namespace trainrun {
namespace {

class Trainer {
 public:
  explicit Trainer(Session& session)
      : session_(session),
        setup_(session.job(), read_topology(session.job()["nodes"])),
        worker_(setup_.start_worker(session.network(), session.resources())) {}

  void run() {
    report(StartReport{setup_.steps, setup_.steps_per_epoch, setup_.parameter_count()});
    loader_ = worker_->training_loader(
        BatchSequence::for_training(setup_.data, setup_.job.settings.batch_size, setup_.steps));
    last_finish_ = std::chrono::steady_clock::now();
    for (std::int64_t step = 1; step <= setup_.steps; ++step) {
      const LoadedBatch batch = loader_->take();
      under_way_.push_back({.step = step, .samples = batch.samples, .lr = setup_.schedule.at(step)});
      worker_->begin_step(batch, step, under_way_.back().lr, {setup_.what_follows(step)});
      const bool pauses = step == setup_.steps || setup_.evaluates_after(step);
      while (std::ssize(under_way_) > (pauses ? 0 : worker_->steps_ahead())) finish_step();
      if (setup_.evaluates_after(step)) evaluate_at(step);
    }
    if (setup_.steps == 0 && setup_.data.eval) evaluate_at(0);
    save();
  }

 private:
  template <typename Report>
  void report(const Report& news) {
    if (session_.network().rank == 0) session_.report(news);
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
    EvalReport result = evaluate(*worker_, *setup_.data.eval);
    result.step = step;
    expect_finite("evaluation loss", result.loss, step);
    setup_.schedule.observe(result.loss);
    report(result);
    last_finish_ = std::chrono::steady_clock::now();
  }

  void save() {
    const bool writes = session_.network().rank == 0;
    const std::filesystem::path folder = writes ? session_.artifact_folder() : "";
    export_weights(*worker_, folder / "model.safetensors");
    if (!writes) return;
    for (const auto& artifacts : {setup_.data.artifacts, setup_.job.model->artifacts()}) {
      for (const DataArtifact& artifact : artifacts)
        write_file_atomically(folder / artifact.name, artifact.content);
    }
  }

  Session& session_;
  TrainingJob setup_;
  std::unique_ptr<Worker> worker_;
  std::unique_ptr<BatchLoader> loader_;
  std::deque<StepReport> under_way_;
  std::chrono::steady_clock::time_point last_finish_;
};

}  // namespace

Config::Names training_keys() {
  return {"strategy", "device", "model", "data", "loss", "optimizer", "train"};
}

std::string check_training_job(const Config& job, const Topology& topology, bool devices_are_here) {
  read_device(job["device"]);
  const std::string device = devices_are_here ? " on " + settle_device(job["device"]) : "";
  const TrainingJob setup(job, topology);
  setup.job.model->artifacts();
  // The strategies' own checks need no more than the first and the last rank's share.
  for (const int rank : std::set{0, topology.workers() - 1}) {
    RankPlan(setup.job, setup.sample, rank).compile(Mode::train, [](const KernelSpec&) { return 0; });
  }
  std::vector<std::string> layout;
  for (const Axis& axis : setup.job.axes) layout.push_back(fmt::format("{} {}", axis.name(), axis.size));
  return fmt::format("Training {} ({} parameters) on {} samples for {} steps: {}{} ({})",
                     job["model"]["type"].text(), setup.parameter_count(), setup.data.train->size(),
                     setup.steps,
                     topology.workers() == 1 ? "1 worker" : fmt::format("{} workers", topology.workers()),
                     device, fmt::join(layout, " x ")) +
         first_warnings(setup.data);
}

void train(Session& session) { Trainer(session).run(); }

}  // namespace trainrun
