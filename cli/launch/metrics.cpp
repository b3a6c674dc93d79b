#include "cli/launch/metrics.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "cli/runs/recorded_metrics.h"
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
  for (const auto& [name, value] : step.metrics) json.emplace(name, value);
  return json;
}

Json to_json(const EvalReport& eval, bool predicts_tokens) {
  Json json;
  json["event"] = "eval";
  json["step"] = eval.step;
  json["loss"] = eval.loss;
  if (eval.accuracy) json["accuracy"] = *eval.accuracy;
  // The same number, under a name that cannot be taken for a share of whole samples.
  if (eval.accuracy && predicts_tokens) json["token_accuracy"] = *eval.accuracy;
  if (eval.auc) json["auc"] = *eval.auc;
  for (const auto& [name, value] : eval.metrics) json.emplace(name, value);
  json["samples"] = eval.samples;
  return json;
}

Json shares_of(const TimeSpent& time) {
  if (time.total() <= 0) return nullptr;
  const auto share = [&](std::int64_t part) {
    return std::round(1e4 * static_cast<double>(part) / static_cast<double>(time.total())) / 1e4;
  };
  return {{"compute", share(time.computing)},
          {"communication", share(time.communicating)},
          {"data", share(time.loading)}};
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

Metrics::Metrics(const std::filesystem::path& folder, std::int64_t resumed_step)
    : folder_(folder),
      file_(OutputFile::appending(folder / kMetricsFile)),
      events_(folder, resumed_step),
      steps_(resumed_step) {
  rewind(resumed_step);
}

void Metrics::rewind(std::int64_t step) {
  std::ifstream lines(folder_ / kMetricsFile);
  // An asynchronous job's evaluation comes after later steps.
  std::uintmax_t kept = 0;
  std::string stragglers;
  bool has_dropped = false;
  for (std::string line; step > 0 && std::getline(lines, line) && !lines.eof();) {
    // A crash may have left part of a line.
    const Json json = Json::parse(line, nullptr, false);
    const auto number = [&](const char* key) {
      return json.contains(key) && json[key].is_number() ? std::optional(json[key].get<double>())
                                                         : std::nullopt;
    };
    if (number("step").value_or(INFINITY) > static_cast<double>(step)) {
      has_dropped = true;
      continue;
    }
    if (has_dropped) {
      stragglers += line + '\n';
    } else {
      kept += line.size() + 1;
    }
    if (number("step_ms")) step_ms_.push_back(json["step_ms"]);
    if (number("samples"))
      last_eval_ = {json["step"], json["samples"], number("loss").value_or(NAN), number("accuracy"),
                    number("auc")};
  }
  std::filesystem::resize_file(folder_ / kMetricsFile, kept);
  file_.write(stragglers);
}

void Metrics::record(const std::vector<Report>& reports) {
  std::string lines;
  const auto add = [&](const std::string& prefix, std::int64_t step, const Json& json) {
    lines += line_of(json);
    EventFile::Scalars scalars;
    for (const auto& [name, value] : json.items()) {
      if (value.is_number_float() && !std::isnan(value.get<double>()))
        scalars.emplace_back(prefix + name, value.get<float>());
    }
    events_.add(step, scalars);
  };
  for (const Report& report : reports) {
    if (report.start) predicts_tokens_ = report.start->predicts_tokens;
    if (report.step) {
      add("train/", report.step->step, to_json(*report.step));
      steps_ = report.step->step;
      samples_ += report.step->samples;
      total_ms_ += report.step->step_ms;
      step_ms_.push_back(static_cast<float>(report.step->step_ms));
    } else if (report.eval) {
      add("eval/", report.eval->step, to_json(*report.eval, predicts_tokens_));
      last_eval_ = report.eval;
    }
  }
  file_.write(lines);
  events_.flush();
}

double Metrics::samples_per_second() const {
  return total_ms_ > 0 ? 1000 * static_cast<double>(samples_) / total_ms_ : 0;
}

void Metrics::write_summary(double peak_rss_mib, int restarts, const TimeSpent& time) {
  Json summary;
  // A finished run that is resumed takes no step, and keeps its figures.
  if (total_ms_ == 0 && steps_ > 0 && std::filesystem::exists(folder_ / "summary.json")) {
    if (const Json old = Json::parse(std::ifstream(folder_ / "summary.json"), nullptr, false);
        old.contains("steps") && old["steps"] == steps_)
      summary = old;
  }
  if (summary.is_null()) {
    summary["steps"] = steps_;
    summary["samples_per_second"] = samples_per_second();
    summary["median_step_ms"] = to_microseconds(median(step_ms_));
    summary["peak_rss_mib"] = peak_rss_mib;
    summary["restarts"] = restarts;
    summary["time_shares"] = shares_of(time);
  }
  summary["eval"] = nullptr;
  if (last_eval_) {
    summary["eval"] = to_json(*last_eval_, predicts_tokens_);
    summary["eval"].erase("event");
  }
  write_file_atomically(folder_ / "summary.json", summary.dump(2) + '\n');
}

}  // namespace trainrun
