#include "core/train/remarks.h"

#include <algorithm>

namespace trainrun {

std::string remark_on_batch_norm(const RankPlan& plan, const std::vector<Parameter>& parameters) {
  if (plan.job().settings.micro_batch_size || plan.layout().micro_batches() == 1 ||
      std::ranges::count(parameters, Parameter::Role::statistic, &Parameter::role) == 0) {
    return {};
  }
  return fmt::format(
      "\nThe strategy chose micro-batches, so batch norm sees only {0} of the batch's samples at a time, as "
      "one process would with "
      "'train.micro_batch_size: {0}'. Set that key to choose.",
      plan.layout().round_size());
}

}  // namespace trainrun
