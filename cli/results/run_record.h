#pragma once

// This folder reads output folders and draws them for `trainrun report`. Start with the record below.

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace trainrun {

struct Point {
  double x = 0;
  double y = 0;
};
using Curve = std::vector<Point>;

// What an output folder says about its run, which may still be under way.
struct RunRecord {
  std::string name;
  std::string layout;
  // Its accuracy is then per token.
  bool is_language_model = false;
  // By step: "step.loss", "eval.accuracy" and so on.
  std::map<std::string, Curve> curves;
  // The numbers of summary.json, with dotted keys. None unless the run has finished.
  std::map<std::string, double> summary;

  explicit RunRecord(const std::filesystem::path& folder);
  const Curve& curve(const std::string& key) const;
  std::optional<double> figure(const std::string& key) const;
};

}  // namespace trainrun
