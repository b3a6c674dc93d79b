#include "core/train/loop/evaluator.h"

#include <algorithm>
#include <cmath>

#include "core/base/activity.h"
#include "core/base/loss_text.h"
#include "core/checkpoint/identity.h"
#include "core/train/evaluation.h"

namespace trainrun {

Evaluator::Evaluator(LoopState& loop)
    : loop_(loop), history_(loop.setup.job.settings.early_stop.value_or(EarlyStop{}).min_delta) {
  const TrainingJob& setup = loop.setup;
  if (setup.job.settings.early_stop && loop.takes_part_in_results()) best_.emplace(*loop.worker);
  if (setup.data.eval)
    loop.progress.evaluation_checksum = identify_evaluation(setup.job.config, *setup.data.eval);
  if (const Manifest* resumed = loop.session.checkpoints().resumed()) resume_from(*resumed);
}

void Evaluator::resume_from(const Manifest& resumed) {
  Manifest& progress = loop_.progress;
  for (std::size_t index = 0; index <= resumed.eval_losses.size(); ++index) {
    if (std::ranges::binary_search(resumed.evaluation_changes, std::ssize(progress.eval_losses)))
      forget_evaluations();
    if (index < resumed.eval_losses.size()) observe(resumed.eval_losses[index]);
  }
  if (best_ && resumed.best_weights) {
    best_->take_from(loop_.session.checkpoints());
    progress.best_weights = resumed.best_weights;
  } else if (best_ && resumed.best && !resumed.eval_losses.empty()) {
    best_->take_current();
    progress.best_weights = {resumed.step, resumed.eval_losses.back()};
  }
  if (resumed.evaluation_checksum.empty() || resumed.evaluation_checksum == progress.evaluation_checksum)
    return;
  forget_evaluations();
  if (progress.best_weights) progress.best_weights->loss = INFINITY;
}

void Evaluator::evaluate_step() {
  if (!loop_.setup.data.eval || has_evaluated_step()) return;
  Manifest& progress = loop_.progress;
  activity::enter("evaluating", progress.step);
  const std::int64_t began = host_nanoseconds();
  EvalReport result = evaluate(*loop_.worker, *loop_.setup.data.eval);
  result.step = evaluated_step_ = progress.step;
  loop_.expect_finite("evaluation loss", result.loss, result.step);
  observe(result.loss);
  if (best_ && (!progress.best_weights || result.loss < progress.best_weights->loss)) {
    best_->take_current();
    progress.best_weights = {result.step, result.loss};
  }
  if (loop_.is_first_rank()) loop_.session.report(result);
  loop_.trace.add_since("evaluate", began);
  if (loop_.callbacks.note_evaluation) loop_.callbacks.note_evaluation(result);
  if (loop_.callbacks.on_evaluation) loop_.callbacks.on_evaluation(result);
  loop_.last_finish = host_nanoseconds();
}

void Evaluator::observe(double eval_loss) {
  loop_.progress.best = history_.add(eval_loss);
  loop_.progress.eval_losses.push_back(eval_loss);
  loop_.setup.schedule.observe(eval_loss);
}

// The evaluation data or the loss has changed, so earlier losses cannot be compared with later ones.
void Evaluator::forget_evaluations() {
  loop_.progress.evaluation_changes.push_back(std::ssize(loop_.progress.eval_losses));
  history_.clear();
  loop_.setup.schedule.forget_losses();
}

bool Evaluator::has_stopped_improving() const {
  const std::optional<EarlyStop>& rule = loop_.setup.job.settings.early_stop;
  return rule && history_.evaluations_since_improvement() >= rule->patience;
}

bool Evaluator::should_stop() {
  if (has_stopped_improving()) {
    if (loop_.is_first_rank()) {
      loop_.session.remark(
          fmt::format("Stopping after step {}: the evaluation loss has not improved in {} evaluations.",
                      loop_.progress.step, loop_.setup.job.settings.early_stop->patience));
    }
    return true;
  }
  if (!loop_.callbacks.on_step && !loop_.callbacks.on_evaluation) return false;
  RankRuntime& runtime = loop_.worker->runtime();
  float votes = is_stop_requested_ ? 1 : 0;
  runtime.host_world().all_reduce(runtime.host_stream(), &votes, &votes, 1, DType::f32, Reduction::sum);
  return votes > 0;
}

std::vector<StatePiece> Evaluator::state() const {
  return loop_.progress.best_weights ? best_->state() : std::vector<StatePiece>();
}

void Evaluator::return_to_best() {
  const auto& best = loop_.progress.best_weights;
  if (!best || best->step == loop_.progress.step) return;
  activity::enter("evaluating", best->step);
  best_->put_back();
  if (loop_.session.artifact_folder().empty()) return;
  // It is evaluated again, since asynchronous workers changed the tables during its first evaluation, and
  // since a resumed run may have other evaluation data.
  EvalReport result = evaluate(*loop_.worker, *loop_.setup.data.eval);
  result.step = best->step;
  if (!loop_.is_first_rank()) return;
  loop_.session.remark(
      fmt::format("The model is the best one, that of step {}, with an evaluation loss of {}.", result.step,
                  loss_text(result.loss)));
  loop_.session.describe_model(result);
}

}  // namespace trainrun
