#include "core/train/training_loop.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/base/activity.h"
#include "core/checkpoint/identity.h"
#include "core/io/atomic_file.h"
#include "core/train/evaluation.h"
#include "core/train/export.h"
#include "core/train/worker_state.h"

namespace trainrun {

StartReport start_report_of(const TrainingJob& setup) {
  return {setup.steps, setup.steps_per_epoch, setup.parameter_count(),
          setup.job.needs().labels == DataNeeds::Labels::next_token};
}

TrainingLoop::TrainingLoop(Session& session, TrainingJob& setup, const Resources& resources,
                           Callbacks callbacks)
    : session_(session),
      setup_(setup),
      callbacks_(std::move(callbacks)),
      checkpoints_(session.checkpoints()),
      saving_(session.job()["checkpoint"]),
      progress_{.layout = describe_layout(setup.job.axes), .identity = setup.identity()},
      samples_(setup, session.network().rank, trainrun::steps_taken(&checkpoints_)),
      worker_(setup.start_worker(session.network(), resources, &checkpoints_)),
      saver_(checkpoints_, worker_->runtime()),
      history_(setup.job.settings.early_stop ? setup.job.settings.early_stop->min_delta : 0) {
  if (!setup.data.eval && checkpoints_.resumed() == nullptr) refuse_keep_best(session.job()["checkpoint"]);
  if (is_first() && !worker_->memory_warning().empty())
    session.remark("warning: " + worker_->memory_warning());
  if (setup.job.settings.early_stop && (is_first() || !setup.job.is_asynchronous())) best_.emplace(*worker_);
  if (setup.data.eval)
    progress_.evaluation_checksum = identify_evaluation(setup.job.config, *setup.data.eval);
  if (const Manifest* resumed = checkpoints_.resumed()) take_up(*resumed);
  if (setup.job.is_asynchronous()) {
    alone_.emplace(setup, *worker_, samples_.sequence());
  } else if (is_first()) {
    session.report(start_report_of(setup));
  }
}

void TrainingLoop::take_up(const Manifest& resumed) {
  progress_.step = saved_step_ = own_steps_ = resumed.step;
  for (std::size_t index = 0; index <= resumed.eval_losses.size(); ++index) {
    if (std::ranges::binary_search(resumed.evaluation_changes, std::ssize(progress_.eval_losses)))
      forget_evaluations();
    if (index < resumed.eval_losses.size()) observe(resumed.eval_losses[index]);
  }
  if (best_ && resumed.best_weights) {
    best_->take_from(checkpoints_);
    progress_.best_weights = resumed.best_weights;
  } else if (best_ && resumed.best && !resumed.eval_losses.empty()) {
    best_->take_current();
    progress_.best_weights = {resumed.step, resumed.eval_losses.back()};
  }
  if (resumed.evaluation_checksum.empty() || resumed.evaluation_checksum == progress_.evaluation_checksum)
    return;
  forget_evaluations();
  if (progress_.best_weights) progress_.best_weights->loss = INFINITY;
}

void TrainingLoop::run() {
  while (step()) {
  }
}

bool TrainingLoop::step(const Dataset* batch) {
  if (is_over_) return false;
  // A run that stopped early has nothing left to do when it is resumed.
  const bool stays_stopped =
      has_stopped_improving() && (!alone_ || (is_first() && !alone_->is_winding_down()));
  if (!stays_stopped && (alone_ ? step_alone(batch) : step_together(batch))) return true;
  if (setup_.steps == 0 && setup_.data.eval && (is_first() || !alone_)) evaluate_at(0);
  export_model();
  return false;
}

bool TrainingLoop::step_together(const Dataset* batch) {
  if (progress_.step >= setup_.steps) return false;
  const std::int64_t step = ++progress_.step;
  is_step_traced_ = worker_->is_tracing();
  activity::enter("reading data", step);
  const std::int64_t asked = host_nanoseconds();
  const LoadedBatch loaded = next_batch(batch);
  under_way_.push_back({{.step = step, .samples = loaded.samples}, host_nanoseconds() - asked});
  // A batch without targets has no loss.
  if (loaded.targets.weight == 0) under_way_.back().report.loss = NAN;
  trace_since("wait for data", asked);
  if (is_step_traced_)
    spans_.push_back({fmt::format("loader {}", loaded.thread), "load a batch", loaded.began, loaded.ended});
  activity::enter("training", step);
  const double lr = under_way_.back().report.lr = setup_.schedule.at(step);
  worker_->begin_step(
      loaded, step, lr,
      {setup_.what_follows(step), loader_ && worker_->serving() != nullptr ? loader_->peek() : nullptr});

  const Order order = checkpoints_.after_step(step);
  was_interrupted_ = order == Order::save_and_stop;
  const bool is_last = step == setup_.steps || was_interrupted_;
  const bool is_due =
      is_last || order == Order::save || (saving_.every_steps && step % *saving_.every_steps == 0);
  const bool waits = is_due || setup_.evaluates_after(step) || callbacks_.on_step || batch != nullptr;
  while (std::ssize(under_way_) > (waits ? 0 : worker_->steps_ahead())) finish_step();
  progress_.best = false;
  if (setup_.evaluates_after(step)) evaluate_at(step);
  if (!is_last && (callbacks_.on_step || evaluated_step_ == step) && should_stop()) {
    if (setup_.data.eval && evaluated_step_ != step) evaluate_at(step);
    save(false);
    export_model();
    return true;
  }
  if (is_due || (saving_.keep_best && progress_.best)) save(!is_last);
  if (!has_prepared_saving_ && is_save_near()) {
    saver_.prepare(state());
    has_prepared_saving_ = true;
  }
  if (was_interrupted_) {
    // No rank may leave while another still needs it.
    worker_->runtime().host_world().barrier(worker_->runtime().host_stream());
    is_over_ = true;
  } else if (is_last) {
    export_model();
  }
  return true;
}

LoadedBatch TrainingLoop::next_batch(const Dataset* given) {
  if (given == nullptr) {
    if (!loader_) loader_ = worker_->training_loader(samples_.sequence());
    return loader_->take();
  }
  if (given_.block == nullptr)
    given_.block = worker_->runtime().allocate(worker_->plan().block().bytes(), MemoryKind::pinned);
  assemble_batch(worker_->plan(), BatchSequence::one_step(*given, progress_.step), 0, given_);
  return given_;
}

const StepReport& TrainingLoop::settle() {
  while (!under_way_.empty()) finish_step();
  return last_;
}

void TrainingLoop::finish_step() {
  const PendingStep pending = std::move(under_way_.front());
  under_way_.pop_front();
  StepResult result = worker_->finish_step();
  if (loader_) loader_->release();
  result.time.loading = std::min(pending.waited_for_data, result.idle_before);
  record(pending.report, std::move(result));
}

void TrainingLoop::record(StepReport step, StepResult result) {
  const std::int64_t now = host_nanoseconds();
  // Sending each step's spans at once would show in the next one's.
  constexpr std::int64_t kNanosecondsHeld = 1'000'000'000;
  std::ranges::move(result.trace, std::back_inserter(spans_));
  const bool fails = !std::isfinite(result.loss + result.grad_norm);
  if (!spans_.empty() && (fails || !worker_->is_tracing() || now - spans_.front().begin > kNanosecondsHeld))
    session_.trace(std::exchange(spans_, {}));
  expect_finite("loss", result.loss, step.step);
  expect_finite("gradient", result.grad_norm, step.step);
  step.step_ms = static_cast<double>(now - std::exchange(last_finish_, now)) / 1e6;
  if (!std::isnan(step.loss) || result.loss != 0) step.loss = result.loss;
  step.grad_norm = result.grad_norm;
  step.plugin_metrics = std::move(result.plugin_metrics);
  last_ = std::move(step);
  session_.account(result.time);
  // Under an asynchronous strategy, the first server counts the steps.
  if (is_first() && !alone_) session_.report(last_);
  if (callbacks_.on_step) callbacks_.on_step(last_);
}

// Only rank 0 evaluates and saves, between its batches, and nobody waits for it.
bool TrainingLoop::step_alone(const Dataset* batch) {
  is_step_traced_ = worker_->is_tracing();
  std::optional<StepResult> result = alone_->take(batch);
  if (!is_first()) progress_.step = alone_->finished();
  if (!result) {
    if (is_first())
      catch_up(alone_->is_winding_down() ? alone_->finished() : setup_.steps, Order::save_and_stop);
    return false;
  }
  record(alone_->report(), std::move(*result));
  // There is nothing new to save before the first update.
  if (!is_first() || alone_->finished() == progress_.step) return true;
  const Order order = checkpoints_.after_step(++own_steps_);
  catch_up(alone_->finished(), order);
  is_over_ = was_interrupted_ = order == Order::save_and_stop;
  if (!is_over_ && should_stop()) alone_->wind_down();
  return true;
}

// Does what has fallen due since rank 0 last looked.
void TrainingLoop::catch_up(std::int64_t finished, Order order) {
  const std::int64_t before = std::exchange(progress_.step, finished);
  const auto passed = [&](std::int64_t period) { return finished / period > before / period; };
  const bool ends = (finished == setup_.steps || alone_->is_winding_down()) && finished > before;
  progress_.best = false;
  if (setup_.data.eval && (ends || passed(setup_.job.settings.eval_every.value_or(setup_.steps_per_epoch))))
    evaluate_at(finished);
  const bool is_due = order != Order::go_on || (saving_.every_steps && passed(*saving_.every_steps)) ||
                      (saving_.keep_best && progress_.best);
  if (is_due) save(order != Order::save_and_stop);
}

bool TrainingLoop::has_stopped_improving() const {
  const std::optional<EarlyStop>& rule = setup_.job.settings.early_stop;
  return rule && history_.evaluations_since_improvement() >= rule->patience;
}

bool TrainingLoop::should_stop() {
  if (has_stopped_improving()) {
    if (is_first()) {
      session_.remark(
          fmt::format("Stopping after step {}: the evaluation loss has not improved in {} evaluations.",
                      progress_.step, setup_.job.settings.early_stop->patience));
    }
    return true;
  }
  if (!callbacks_.on_step && !callbacks_.on_evaluation) return false;
  RankRuntime& runtime = worker_->runtime();
  float votes = stop_requested_ ? 1 : 0;
  runtime.host_world().all_reduce(runtime.host_stream(), &votes, &votes, 1, DType::f32, Reduction::sum);
  return votes > 0;
}

void TrainingLoop::evaluate_at(std::int64_t step) {
  activity::enter("evaluating", step);
  const std::int64_t began = host_nanoseconds();
  EvalReport result = evaluate(*worker_, *setup_.data.eval);
  result.step = evaluated_step_ = step;
  expect_finite("evaluation loss", result.loss, step);
  observe(result.loss);
  if (best_ && (!progress_.best_weights || result.loss < progress_.best_weights->loss)) {
    best_->take_current();
    progress_.best_weights = {step, result.loss};
  }
  if (is_first()) session_.report(result);
  trace_since("evaluate", began);
  if (callbacks_.on_evaluation) callbacks_.on_evaluation(result);
  last_finish_ = host_nanoseconds();
}

void TrainingLoop::observe(double eval_loss) {
  progress_.best = history_.add(eval_loss);
  progress_.eval_losses.push_back(eval_loss);
  setup_.schedule.observe(eval_loss);
}

// The evaluation data or the loss has changed.
void TrainingLoop::forget_evaluations() {
  progress_.evaluation_changes.push_back(std::ssize(progress_.eval_losses));
  history_.clear();
  setup_.schedule.forget_losses();
}

// Whether a periodic save will come in the next seconds, and before the end.
bool TrainingLoop::is_save_near() const {
  constexpr double kLeadMs = 10'000;
  if (!saving_.enabled || last_.step == 0 || was_interrupted_) return false;
  const double ms_to_end = static_cast<double>(setup_.steps - progress_.step) * last_.step_ms;
  double ms_to_save = ms_to_end;
  if (saving_.every_steps) {
    ms_to_save =
        static_cast<double>(*saving_.every_steps - progress_.step % *saving_.every_steps) * last_.step_ms;
  } else if (saving_.every_time) {
    ms_to_save =
        static_cast<double>(saving_.every_time->count()) - static_cast<double>(last_finish_ - began_) / 1e6;
  }
  return ms_to_save < std::min(kLeadMs, ms_to_end);
}

std::vector<StatePiece> TrainingLoop::state() const {
  std::vector<StatePiece> pieces = worker_->state();
  if (progress_.best_weights) std::ranges::copy(best_->state(), std::back_inserter(pieces));
  return pieces;
}

void TrainingLoop::save(bool in_background) {
  if (!saving_.enabled || std::exchange(saved_step_, progress_.step) == progress_.step) return;
  activity::enter("saving", progress_.step);
  const std::int64_t began = host_nanoseconds();
  if (is_first() && worker_->serving() != nullptr)
    worker_->serving()->order_save(progress_.step, in_background);
  saver_.save(state(), progress_, in_background);
  trace_since("save", began);
}

void TrainingLoop::return_to_best() {
  const std::int64_t step = progress_.best_weights->step;
  activity::enter("evaluating", step);
  best_->put_back();
  if (session_.artifact_folder().empty()) return;
  // It is evaluated again, since asynchronous workers changed the tables during its first evaluation, and
  // since a resumed run may have other evaluation data.
  EvalReport result = evaluate(*worker_, *setup_.data.eval);
  result.step = step;
  if (!is_first()) return;
  session_.remark(fmt::format(
      "The model is the best one, that of step {}, with an evaluation loss of {:.4f}.", step, result.loss));
  session_.describe_model(result);
}

void TrainingLoop::export_model() {
  is_over_ = true;
  if (progress_.best_weights && progress_.best_weights->step != progress_.step) return_to_best();
  if (session_.artifact_folder().empty() || (alone_ && !is_first())) return;
  activity::enter("writing the model");
  export_weights(*worker_, session_.artifact_folder() / "model.safetensors");
  if (!is_first()) return;
  setup_.job.model->write_trained(session_.artifact_folder());
  for (const auto& artifacts : {setup_.data.artifacts, setup_.job.model->artifacts()}) {
    for (const DataArtifact& artifact : artifacts) {
      const std::filesystem::path file = session_.artifact_folder() / artifact.name;
      std::filesystem::create_directories(file.parent_path());
      write_file_atomically(file, artifact.content);
    }
  }
}

void TrainingLoop::conclude() {
  if (is_over_) return;
  callbacks_ = {};
  // The steps since the last evaluation may have made the best model.
  if (settle().step != 0 && best_ && evaluated_step_ != progress_.step) evaluate_at(progress_.step);
  if (is_first() || !alone_) save(false);
  export_model();
}

void TrainingLoop::leave() {
  conclude();
  if (!spans_.empty()) session_.trace(std::exchange(spans_, {}));
  if (is_first() && worker_->serving() != nullptr) worker_->serving()->channel.dismiss_servers();
}

void TrainingLoop::expect_finite(const char* what, double value, std::int64_t step) const {
  if (std::isfinite(value)) return;
  const std::string message = fmt::format(
      "the {} is {} at step {}. Lower 'optimizer.lr', set 'train.clip_grad_norm', or look for NaN and "
      "unscaled values in the data and the weights.",
      what, std::isnan(value) ? "NaN" : "infinite", step);
  // All ranks see it. The others defer to rank 0, so that its last metrics arrive before it is stopped.
  if (!is_first()) throw PeerError("{}", message);
  throw Error("{}", message);
}

void TrainingLoop::trace_since(const char* name, std::int64_t begin) {
  if (is_step_traced_) spans_.push_back({"host", name, begin, host_nanoseconds()});
}

}  // namespace trainrun
