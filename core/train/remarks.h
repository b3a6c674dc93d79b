#pragma once

#include <string>

#include "core/train/rank_plan.h"

namespace trainrun {

// A line that starts with a newline if batch norm and the micro-batches bear on each other; else nothing.
std::string remark_on_batch_norm(const RankPlan& plan, const std::vector<Parameter>& parameters);

}  // namespace trainrun
