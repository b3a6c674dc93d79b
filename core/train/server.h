#pragma once

#include "core/train/training_job.h"

namespace trainrun {

// Servers are numbered after the workers.
inline bool is_server(const Network& network) { return network.rank >= network.size(); }

// A server's part of the job: the hook `serve` of its strategy.
void serve(Session& session, const TrainingJob& setup);

}  // namespace trainrun
