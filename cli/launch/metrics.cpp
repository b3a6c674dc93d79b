#include "cli/launch/metrics.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/io/atomic_file.h"

namespace trainrun {
namespace {

using Json = nlohmann::ordered_json;

double to_microseconds(double milliseconds) { return std::round(milliseconds * 1000) / 1000; }

Json to_json(const StepReport& step) {
  Json json;
  json["event"] = "step";
  json["step"] = step.step;
  json["loss"] = step.loss;
  json["grad_norm"] = step.grad_norm;
  json["lr"] = step.lr;
  json["step_ms"] = to_microseconds(step.step_ms);
  for (const auto& [name, value] : step.plugin_metrics) json.emplace(name, value);
  return json;
}

Json to_json(const EvalReport& eval) {
  Json json;
  json["event"] = "eval";
  json["step"] = eval.step;
  json["loss"] = eval.loss;
  if (eval.accuracy) json["accuracy"] = *eval.accuracy;
  if (eval.auc) json["auc"] = *eval.auc;
  json["samples"] = eval.samples;
  return json;
}

std::string line_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

double median(std::vector<float>& values) {
  if (values.empty()) return 0;
  std::ranges::sort(values);
  return (static_cast<double>(values[(values.size() - 1) / 2]) + values[values.size() / 2]) / 2;
}

}  // namespace

Metrics::Metrics(const std::filesystem::path& folder) : folder_(folder), file_(folder / "metrics.jsonl") {}

void Metrics::record(const std::vector<Report>& reports) {
  std::string lines;
  for (const Report& report : reports) {
    if (report.step) {
      lines += line_of(to_json(*report.step));
      steps_ = report.step->step;
      samples_ += report.step->samples;
      total_ms_ += report.step->step_ms;
      step_ms_.push_back(static_cast<float>(report.step->step_ms));
    } else if (report.eval) {
      lines += line_of(to_json(*report.eval));
      last_eval_ = report.eval;
    }
  }
  file_.write(lines);
}

double Metrics::samples_per_second() const {
  return total_ms_ > 0 ? 1000 * static_cast<double>(samples_) / total_ms_ : 0;
}

void Metrics::write_summary(double peak_rss_mib) {
  Json summary;
  summary["steps"] = steps_;
  summary["samples_per_second"] = samples_per_second();
  summary["median_step_ms"] = to_microseconds(median(step_ms_));
  summary["peak_rss_mib"] = peak_rss_mib;
  summary["restarts"] = 0;
  summary["eval"] = nullptr;
  if (last_eval_) {
    summary["eval"] = to_json(*last_eval_);
    summary["eval"].erase("event");
  }
  write_file_atomically(folder_ / "summary.json", summary.dump(2) + '\n');
}

}  // namespace trainrun
