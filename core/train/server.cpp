#include "core/train/server.h"

#include <cmath>
#include <utility>

#include "core/base/activity.h"
#include "core/serving/serving.h"
#include "core/train/training_job.h"

namespace trainrun {

void serve(Session& session) {
  const Network& network = session.network();
  // The data is opened because the model's sizes may follow from it.
  const TrainingJob setup(session.job(), read_topology(session.job()["nodes"]));
  const Axis& axis = setup.job.axes.front();
  Serving serving(network, setup.job.topology, setup.steps, setup.job.optimizer, &session.checkpoints());
  serving.shares.emplace(setup.job.optimizer, std::bind_front(&InitialWeights::read, &setup.weights),
                         session.checkpoints(), session.resources().threads);

  activity::enter("serving");
  StepResources resources{.step = serving.cluster.finished, .serving = &serving};
  const bool reports = axis.has(TRAINRUN_ASYNCHRONOUS) && network.rank == network.size();
  if (reports) session.report(StartReport{setup.steps, setup.steps_per_epoch, setup.parameter_count()});
  serving.report = [&](const trainrun_step& step) {
    if (!reports) throw Error("only the first server of an asynchronous strategy reports steps.");
    session.report(StepReport{++resources.step, step.samples, step.loss, std::sqrt(step.squared_norm),
                              step.lr, step.milliseconds, std::exchange(resources.metrics, {})});
  };
  Graph model = setup.job.forward_graph(setup.sample, 1, Mode::train);
  Strategy(axis, 0, 0).serve(model, resources);
}

}  // namespace trainrun
