#pragma once

#include <optional>
#include <vector>

#include "core/train/worker.h"

namespace trainrun {

// Runs all of `dataset` through the model, each rank on its share. All ranks get the same report.
EvalReport evaluate(Worker& worker, const Dataset& dataset);

struct RankedSample {
  float score = 0;
  float is_positive = 0;
};

// The chance that a positive scores above a negative, ties counting half. Nothing if one kind is absent.
std::optional<double> area_under_roc(std::vector<RankedSample> samples);

}  // namespace trainrun
