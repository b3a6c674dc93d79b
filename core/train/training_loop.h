#pragma once

#include <deque>

#include "core/checkpoint/settings.h"
#include "core/train/asynchronous_steps.h"
#include "core/train/best_weights.h"
#include "core/train/evaluation_history.h"
#include "core/train/own_data.h"

namespace trainrun {

StartReport start_report_of(const TrainingJob& setup);

// A worker's part of a job: its steps, with the evaluations and checkpoints between them, and the trained
// model.
class TrainingLoop {
 public:
  // Every worker calls these.
  struct Callbacks {
    std::function<void(const StepReport&)> on_step;
    std::function<void(const EvalReport&)> on_evaluation;
  };

  TrainingLoop(Session& session, TrainingJob& setup, const Resources& resources, Callbacks callbacks = {});

  // Takes a step, on `batch` if that is given, and does what is due after it. False if none was left.
  bool step(const Dataset* batch = nullptr);
  void run();
  // Waits for the steps that are under way, and returns the last one.
  const StepReport& settle();
  // From a callback on any worker: this step is the last.
  void request_stop() { stop_requested_ = true; }
  // Whether the launcher ended the job early, to be resumed.
  bool was_interrupted() const { return was_interrupted_; }
  std::int64_t steps_taken() const { return progress_.step; }
  Worker& worker() { return *worker_; }
  bool is_over() const { return is_over_; }
  // On all workers: saves and exports what there is, unless training has done that. No step follows.
  void conclude();
  // Also dismisses the servers.
  void leave();

 private:
  using Order = CheckpointLink::Order;
  struct PendingStep {
    StepReport report;
    std::int64_t waited_for_data = 0;
  };

  void take_up(const Manifest& resumed);
  bool step_together(const Dataset* batch);
  bool step_alone(const Dataset* batch);
  LoadedBatch next_batch(const Dataset* given);
  void finish_step();
  void record(StepReport step, StepResult result);
  void catch_up(std::int64_t finished, Order order);
  bool has_stopped_improving() const;
  bool should_stop();
  void evaluate_at(std::int64_t step);
  void observe(double eval_loss);
  void forget_evaluations();
  bool is_save_near() const;
  std::vector<StatePiece> state() const;
  void save(bool in_background);
  void return_to_best();
  void export_model();
  void expect_finite(const char* what, double value, std::int64_t step) const;
  void trace_since(const char* name, std::int64_t begin);
  bool is_first() const { return session_.network().rank == 0; }

  Session& session_;
  TrainingJob& setup_;
  Callbacks callbacks_;
  CheckpointLink& checkpoints_;
  CheckpointSettings saving_;
  Manifest progress_;
  TrainingSamples samples_;
  std::unique_ptr<Worker> worker_;
  ShardSaver saver_;
  EvaluationHistory history_;
  // Only under `early_stop`.
  std::optional<BestWeights> best_;
  std::unique_ptr<BatchLoader> loader_;
  std::optional<AsynchronousSteps> alone_;
  LoadedBatch given_;
  std::deque<PendingStep> under_way_;
  StepReport last_;
  std::vector<TraceSpan> spans_;
  const std::int64_t began_ = host_nanoseconds();
  std::int64_t last_finish_ = began_;
  // An asynchronous worker's own steps, which the launcher's orders count.
  std::int64_t own_steps_ = 0;
  std::int64_t saved_step_ = 0, evaluated_step_ = kNone;
  bool stop_requested_ = false, was_interrupted_ = false, is_over_ = false, is_step_traced_ = false;
  bool has_prepared_saving_ = false;
};

}  // namespace trainrun
