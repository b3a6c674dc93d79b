#include "cli/tracking/mlflow_run.h"

#include <algorithm>
#include <cctype>

#include "cli/runs/private_folder.h"
#include "cli/system/console.h"
#include "cli/system/machine.h"
#include "cli/tracking/mlflow_limits.h"
#include "cli/tracking/tracker.h"
#include "core/io/atomic_file.h"
#include "core/io/json.h"

namespace trainrun {
namespace {

using nlohmann::json;

constexpr const char* kTokenTag = "trainrun.token";
constexpr const char* kAbsent = "RESOURCE_DOES_NOT_EXIST";

// Empty unless it is safe in a URL, a search and a message.
std::string identifier_in(const json& object, const char* key) {
  std::string id = member(object, key).is_string() ? object[key] : "";
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_'; };
  if (id.size() > 64 || !std::ranges::all_of(id, is_plain)) id.clear();
  return id;
}

std::string expect_identifier(const json& object, const char* key) {
  std::string id = identifier_in(object, key);
  if (id.empty()) throw Error("its answer is not MLflow's.");
  return id;
}

json key_and_value(const std::string& key, const std::string& value) {
  return {{"key", key}, {"value", value}};
}

}  // namespace

MlflowRun::MlflowRun(const TrackingSettings& settings, const HeldFolder& folder, MlflowConnection& connection)
    : settings_(settings), folder_(folder), connection_(connection) {
  try {
    const json record = read_json_object(folder.path() / kPrivateFolder / kTrackingRecord);
    if (member(record, "server") != settings.server) return;
    token_ = identifier_in(record, "token");
    id_ = identifier_in(record, "run_id");
    if (member(record, "step").is_number_integer() && member(record, "evaluation").is_number_integer())
      sent_ = {record["step"], record["evaluation"]};
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): without a record, the run is a new one.
  }
}

void MlflowRun::save() const {
  const json record{{"server", settings_.server},
                    {"token", token_},
                    {"run_id", id_},
                    {"step", sent_.step},
                    {"evaluation", sent_.evaluation}};
  write_file_atomically(folder_.path() / kPrivateFolder / kTrackingRecord, lenient_dump(record) + '\n');
}

std::string MlflowRun::experiment_id() {
  const auto look_up = [this] {
    const json answer = connection_.get("experiments/get-by-name", "experiment_name", settings_.experiment);
    return expect_identifier(member(answer, "experiment"), "experiment_id");
  };
  try {
    return look_up();
  } catch (const MlflowRefusal& refusal) {
    if (refusal.code != kAbsent) throw;
  }
  try {
    return expect_identifier(connection_.post("experiments/create", {{"name", settings_.experiment}}),
                             "experiment_id");
  } catch (const MlflowRefusal& refusal) {
    // The trials of a sweep start together.
    if (refusal.code != "RESOURCE_ALREADY_EXISTS") throw;
    return look_up();
  }
}

// Null if the server does not have the run, or somebody has deleted it there.
json MlflowRun::find() {
  if (id_.empty()) {
    if (token_.empty()) return nullptr;
    const json answer =
        connection_.post("runs/search", {{"experiment_ids", json::array({experiment_id()})},
                                         {"filter", fmt::format("tags.`{}` = '{}'", kTokenTag, token_)}});
    const json& runs = member(answer, "runs");
    return runs.is_array() && !runs.empty() ? runs[0] : json();
  }
  try {
    const json answer = connection_.get("runs/get", "run_id", id_);
    const json& info = member(member(answer, "run"), "info");
    expect_identifier(info, "run_id");
    return member(info, "lifecycle_stage") == "deleted" ? json() : answer["run"];
  } catch (const MlflowRefusal& refusal) {
    if (refusal.code != kAbsent) throw;
    return nullptr;
  }
}

json MlflowRun::create() {
  const std::string experiment = experiment_id();
  if (token_.empty() || !id_.empty()) token_ = random_token();
  id_.clear();
  sent_ = {};
  save();
  constexpr std::size_t kLongestRunName = 250;
  const std::string path = folder_.path();
  const json tags =
      json::array({key_and_value(kTokenTag, token_), key_and_value("mlflow.source.name", "trainrun"),
                   key_and_value("mlflow.source.type", "LOCAL")});
  return member(
      connection_.post("runs/create",
                       {{"experiment_id", experiment},
                        {"run_name", path.substr(path.size() - std::min(path.size(), kLongestRunName))},
                        {"start_time", milliseconds_since_1970()},
                        {"tags", tags}}),
      "run");
}

void MlflowRun::open(const std::map<std::string, std::string>& settings) {
  if (!url_.empty()) return;
  json run = find();
  const bool is_new = run.is_null();
  if (is_new) run = create();
  id_ = expect_identifier(member(run, "info"), "run_id");
  save();
  if (!is_new) connection_.post("runs/update", {{"run_id", id_}, {"status", "RUNNING"}});
  log_settings(settings, run);
  url_ = fmt::format("{}/#/experiments/{}/runs/{}", settings_.server,
                     identifier_in(run["info"], "experiment_id"), id_);
}

// MLflow never lets a parameter change, so a setting that a resumed job has changed becomes a tag.
void MlflowRun::log_settings(const std::map<std::string, std::string>& settings, const json& run) {
  std::map<json, json> known;
  for (const char* kind : {"params", "tags"}) {
    for (const json& entry : member(member(run, "data"), kind))
      known[member(entry, "key")] = member(entry, "value");
  }
  json parameters = json::array();
  json tags = json::array();
  for (const auto& [key, setting] : settings) {
    const std::string name = mlflow_name("", key);
    const std::string tag = mlflow_name("changed.", key);
    const std::string value = mlflow_value(setting);
    if (!known.contains(name)) {
      parameters.push_back(key_and_value(name, value));
    } else if (known[name] != value || known.contains(tag)) {
      tags.push_back(key_and_value(tag, value));
    }
  }
  log_entries("params", parameters, kMostSettingsInBatch);
  log_entries("tags", tags, kMostSettingsInBatch);
}

void MlflowRun::log_metrics(const json& metrics) { log_entries("metrics", metrics, kMostMetricsInBatch); }

void MlflowRun::log_entries(const char* kind, const json& entries, std::size_t most) {
  for (const json& batch : mlflow_batches(entries, most)) {
    try {
      connection_.post("runs/log-batch", {{"run_id", id_}, {kind, batch}});
    } catch (const MlflowRefusal& refusal) {
      // The server would refuse this batch for ever, and the later ones must not wait behind it.
      if (refusal.status != 400 && refusal.status != 413) throw;
      if (std::exchange(has_warned_, true)) continue;
      console::warning(
          fmt::format("MLflow at {} will lack some {}, since {}", settings_.server, kind, refusal.what()));
    }
  }
}

void MlflowRun::note_sent(SentSteps sent) {
  sent_ = sent;
  if (!token_.empty()) save();
}

void MlflowRun::close(const std::string& status) {
  connection_.post("runs/update",
                   {{"run_id", id_}, {"status", status}, {"end_time", milliseconds_since_1970()}});
}

}  // namespace trainrun
