#include "core/data/formats.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"

namespace trainrun {

SplitPlan::SplitPlan(const Config& section, const Config::Names& format_keys) : section_(section) {
  Config::Names keys{"format", "train", "eval", "eval_fraction", "shuffle"};
  keys.insert(keys.end(), format_keys.begin(), format_keys.end());
  section.expect_keys(keys);
  if (!train().present()) train().fail("is missing. Name the data to train on.");
  eval_fraction_ = section["eval_fraction"].number_or(0, kFraction);
  if (holds_out() && eval().present()) {
    section["eval_fraction"].fail("cannot be used together with 'eval'. Keep one of the two.");
  }
}

std::int64_t SplitPlan::share_of(std::int64_t count) const {
  return std::llround(static_cast<double>(count) * eval_fraction_);
}

std::int64_t SplitPlan::first_held_out(std::int64_t count, const std::string& source) const {
  if (!holds_out()) return count;
  const std::int64_t first = count - std::max<std::int64_t>(share_of(count), 1);
  if (first < 1) {
    section_["eval_fraction"].fail(fmt::format(
        "leaves none of the {} samples of {} to train on. Lower it, or add data.", count, source));
  }
  return first;
}

void write_absent_label(DataNeeds::Labels kind, void* target) {
  if (kind == DataNeeds::Labels::classes) {
    *static_cast<std::int32_t*>(target) = kIgnoredLabel;
  } else {
    *static_cast<float*>(target) = kind == DataNeeds::Labels::binary ? kIgnoredLabel : 0;
  }
}

}  // namespace trainrun
