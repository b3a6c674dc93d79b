#include "core/train/asynchronous_steps.h"

#include "core/base/activity.h"

namespace trainrun {

AsynchronousSteps::AsynchronousSteps(const TrainingJob& setup, Worker& worker, const BatchSequence& sequence)
    : setup_(setup), worker_(worker), sequence_(sequence) {
  for (LoadedBatch& loaded : batches_)
    loaded.block = worker.runtime().allocate(worker.plan().block().bytes(), MemoryKind::pinned);
}

std::optional<StepResult> AsynchronousSteps::take() {
  const std::int64_t foretold = assignment_.next;
  assignment_ = worker_.next_batch();
  if (batch() == 0) return std::nullopt;
  activity::enter("taking a batch", batch());
  if (batch() == foretold) {
    std::swap(batches_[0], batches_[1]);
  } else {
    assemble_batch(worker_.plan(), sequence_, batch() - 1, batches_[0]);
  }
  if (assignment_.next != 0) assemble_batch(worker_.plan(), sequence_, assignment_.next - 1, batches_[1]);
  worker_.begin_step(batches_[0], batch(), setup_.schedule.at(batch()),
                     {.next = assignment_.next != 0 ? batches_[1].block : nullptr});
  return worker_.finish_step();
}

}  // namespace trainrun
