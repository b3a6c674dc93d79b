#pragma once

#include "cli/results/run_record.h"

namespace trainrun {

// As many runs as can be told apart.
inline constexpr std::size_t kMostCurves = 24;

// The means of at most so many stretches of a curve.
Curve thinned(const Curve& curve, std::size_t most_points = 240);

// Inline SVG; empty if no curve has a point. The texts are the program's own.
std::string line_chart(const std::string& title, const std::string& x_label,
                       const std::vector<Curve>& curves);
// A sample of the line that curve number `index` is drawn with.
std::string line_sample(std::size_t index);

}  // namespace trainrun
