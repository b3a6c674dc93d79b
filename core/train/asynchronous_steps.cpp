#include "core/train/asynchronous_steps.h"

#include "core/base/activity.h"

namespace trainrun {

AsynchronousSteps::AsynchronousSteps(const TrainingJob& setup, Worker& worker, const BatchSequence& sequence)
    : setup_(setup), worker_(worker), sequence_(sequence) {
  for (LoadedBatch& loaded : batches_)
    loaded.block = worker.runtime().allocate(worker.plan().block().bytes(), MemoryKind::pinned);
}

void AsynchronousSteps::wind_down() {
  finished_at_stop_ = finished();
  worker_.serving()->shut_out_other_workers();
}

std::optional<StepResult> AsynchronousSteps::take(const Dataset* given) {
  const std::int64_t foretold = assignment_.next;
  const std::int64_t asked = host_nanoseconds();
  assignment_ = worker_.next_batch();
  const std::int64_t batch = assignment_.batch, assigned = host_nanoseconds();
  if (batch == 0 || finished() > finished_at_stop_.value_or(finished())) return std::nullopt;
  activity::enter("taking a batch", batch);
  if (given != nullptr) {
    assemble_batch(worker_.plan(), BatchSequence::one_step(*given, batch), 0, batches_[0]);
  } else if (batch == foretold) {
    std::swap(batches_[0], batches_[1]);
  } else {
    assemble_batch(worker_.plan(), sequence_, batch - 1, batches_[0]);
  }
  const bool looks_ahead = given == nullptr && assignment_.next != 0;
  if (looks_ahead) assemble_batch(worker_.plan(), sequence_, assignment_.next - 1, batches_[1]);
  const std::int64_t loaded = host_nanoseconds();
  report_ = {.step = batch, .samples = batches_[0].samples, .lr = setup_.schedule.at(batch)};
  worker_.begin_step(batches_[0], batch, report_.lr, {.next = looks_ahead ? batches_[1].block : nullptr});
  StepResult result = worker_.finish_step();
  result.time += {.communicating = assigned - asked, .loading = loaded - assigned};
  if (!result.trace.empty()) {
    result.trace.push_back({"host", "wait for a batch", asked, assigned});
    result.trace.push_back({"host", "load a batch", assigned, loaded});
  }
  return result;
}

}  // namespace trainrun
