#include "cli/results/run_record.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "cli/runs/recorded_metrics.h"
#include "core/base/error.h"
#include "core/config/config.h"
#include "core/io/json.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;

std::string layout_in(const Config& job) {
  std::string strategies;
  for (const Config& axis : job["strategy"].items()) {
    axis.expand_shorthand("name");
    strategies +=
        (strategies.empty() ? "" : " × ") + fs::path(axis["name"].text_or("allreduce")).stem().string();
    if (axis["size"].present()) strategies += " " + axis["size"].text();
  }
  std::int64_t workers = 0;
  for (const Config& node : job["nodes"].items())
    workers += node.is_map() ? node["workers"].integer_or(1, kNonNegative) : 1;
  return fmt::format("{} on {} worker{}", strategies, workers, workers == 1 ? "" : "s");
}

// A chart's axis reaches beyond its values, and must stay finite.
double drawable(const nlohmann::json& number) { return std::clamp(number.get<double>(), -1e100, 1e100); }

void add_numbers(const nlohmann::json& object, const std::string& prefix,
                 std::map<std::string, double>& numbers) {
  for (const auto& [key, value] : object.items()) {
    if (value.is_number()) numbers[prefix + key] = value.get<double>();
    if (value.is_object()) add_numbers(value, prefix + key + ".", numbers);
  }
}

}  // namespace

RunRecord::RunRecord(const fs::path& folder) : name(folder.lexically_normal()) {
  if (name.size() > 1 && name.ends_with('/')) name.pop_back();
  const fs::path metrics = folder / kMetricsFile;
  std::error_code absent;
  if (!fs::is_regular_file(metrics, absent))
    throw InputError("{}: has no metrics.jsonl. Name the output folder of a job, such as runs/mlp.",
                     folder.string());
  if (fs::exists(folder / "job.yml")) {
    const Config job = Config::load({folder / "job.yml"}, {});
    layout = layout_in(job);
    // The first release's metrics have no token_accuracy to tell it by.
    const std::string type = job["model"]["type"].text_or("");
    is_language_model = type == "gpt2" || type == "llama";
  }
  if (fs::exists(folder / "summary.json"))
    add_numbers(read_json_object(folder / "summary.json"), "", summary);

  std::ifstream lines(metrics);
  std::int64_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    const std::string where = fmt::format("{}:{}", metrics.string(), ++number);
    // A job that is running or was killed may have written part of its last line.
    if (line.find_first_not_of(" \t\r") == std::string::npos ||
        (lines.eof() && !nlohmann::json::accept(line)))
      continue;
    const nlohmann::json event = parse_json(line, where);
    const nlohmann::json &kind = member(event, "event"), &step = member(event, "step");
    if (!kind.is_string() || !step.is_number())
      throw InputError("{}: has no 'event' and 'step'. Remove the line.", where);
    for (const char* key : {"loss", "step_ms", "accuracy", "token_accuracy", "auc"}) {
      if (member(event, key).is_number())
        curves[kind.get<std::string>() + '.' + key].push_back({drawable(step), drawable(event[key])});
    }
  }
  is_language_model |= curves.contains("eval.token_accuracy");
}

const Curve& RunRecord::curve(const std::string& key) const {
  static const Curve empty;
  return curves.contains(key) ? curves.at(key) : empty;
}

std::optional<double> RunRecord::figure(const std::string& key) const {
  return summary.contains(key) ? std::optional(summary.at(key)) : std::nullopt;
}

}  // namespace trainrun
