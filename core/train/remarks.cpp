#include "core/train/remarks.h"

#include <algorithm>

namespace trainrun {

std::string remark_on_batch_norm(const RankPlan& plan, const std::vector<Parameter>& parameters) {
  const bool has_statistics =
      std::ranges::count(parameters, Parameter::Role::statistic, &Parameter::role) > 0;
  if (!has_statistics) return {};
  if (plan.keeps_batch_whole()) {
    return "\nBatch norm needs the whole batch, so the strategy runs it as one micro-batch. To trade that "
           "for "
           "speed and memory, set 'train.micro_batch_size'.";
  }
  if (plan.layout().micro_batches() == 1 || !plan.uses_batch_statistics()) return {};
  return fmt::format("\nWith these micro-batches, batch norm sees only {} of the batch's samples at a time.",
                     plan.layout().round_size());
}

}  // namespace trainrun
