#pragma once

#include "core/runtime/step_clock.h"

namespace trainrun {

// The marks of a step in words, with the actions of the schedule on a lane of their own.
std::vector<TraceSpan> describe_step(const Program& program, const Schedule& schedule,
                                     std::span<const Mark> marks, const std::int64_t* times);

}  // namespace trainrun
