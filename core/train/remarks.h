#pragma once

#include <string>

#include "core/train/rank_plan.h"

namespace trainrun {

// A line that starts with a newline if the layout changes what batch norm computes; else nothing.
std::string remark_on_batch_norm(const RankPlan& plan, const std::vector<Parameter>& parameters);

}  // namespace trainrun
