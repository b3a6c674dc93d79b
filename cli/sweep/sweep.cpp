#include "cli/sweep/sweep.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "cli/agent/input_checksum.h"
#include "cli/hosts/idle_keys.h"
#include "cli/launch/output_folder.h"
#include "cli/runs/training_settings.h"
#include "cli/sweep/scheduler.h"
#include "cli/system/console.h"
#include "cli/system/files.h"
#include "core/base/hash.h"
#include "core/config/config_scalars.h"
#include "core/io/atomic_file.h"
#include "core/io/privacy.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;

std::uint64_t checksum_of_data(const Config& files, const fs::path& output, std::uint64_t hash) {
  for (const Config& file : scalars_in(files)) {
    try {
      // A folder that holds the sweep changes with every trial.
      if (lies_within(fs::weakly_canonical(fs::absolute(output)), fs::weakly_canonical(file.path())))
        continue;
      hash = hash_bytes(std::to_string(input_checksum(file.path())), hash);
    } catch (
        const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): an array's name, or a file elsewhere.
    }
  }
  return hash;
}

// Of what the job's files and its data say now. Where the trials run is no part of it, so a sweep may go on
// on other nodes.
std::string checksum_of_job(const TrialJob& job) {
  const JobOptions& options = job.options;
  const Config config = Config::load({options.files.begin(), options.files.end()}, options.overrides);
  std::map<std::string, std::string> settings = training_settings(config);
  settings.erase("train.threads");
  std::uint64_t hash = 0;
  for (const auto& [key, value] : settings) hash = hash_bytes(value, hash_bytes(key, hash));
  for (const std::string& word : job.command) hash = hash_bytes(word, hash);
  for (const char* part : {"train", "eval"})
    hash = checksum_of_data(config["data"][part], config["output"].text_or("."), hash);
  return fmt::format("{:016x}", hash);
}

fs::path sweep_folder_of(const Job& job) {
  const Config output = job.config["output"];
  if (!output.present())
    throw InputError("a sweep needs a folder for its trials. Set 'output', as in --set output=runs/rates.");
  if (job.command.empty() && !job.config["model"].present() && !job.config["data"].present())
    job.config.fail("has no 'model' and no 'data'. Add a file that has them with -c.");
  fs::path folder = output.text();
  if (fs::exists(folder) && !fs::is_directory(folder)) output.fail("must be a folder, but is a file.");
  if (OutputFolder::holds_run(folder)) output.fail("holds a single run. Give the sweep a folder of its own.");
  return folder;
}

bool is_built_in_loss(const std::string& metric) { return metric == "loss" || metric.starts_with("loss_"); }

bool is_lower_better_for(const std::string& metric) {
  if (is_built_in_loss(metric)) return true;
  const Config::Names scores{"accuracy", "token_accuracy", "auc", "reward_accuracy", "reward_margin"};
  if (std::ranges::count(scores, metric) > 0 || metric.starts_with("accuracy_")) return false;
  throw InputError("--metric {}: is not built in, so add --minimize or --maximize. Built in are: loss, {}.",
                   metric, fmt::join(scores, ", "));
}

bool has_any_score(const SweepRecord& record) {
  return std::ranges::any_of(record.trials, [](const Trial& trial) { return trial.score.has_value(); });
}

// Whether the trials are ranked by a loss that is not the same function for all of them.
bool compares_unlike_losses(const SweepRecord& record) {
  std::set<std::set<std::string>> losses;
  for (const Trial& trial : record.trials) {
    std::set<std::string> loss;
    for (const std::string& setting : trial.settings) {
      if ((key_of(setting) + '.').starts_with("loss.")) loss.insert(setting);
    }
    losses.insert(std::move(loss));
  }
  return losses.size() > 1 && is_built_in_loss(record.metric);
}

void warn_of_unlike_losses() {
  console::warning(
      "The trials have different losses, so the ranking does not compare like with like, and none is "
      "dropped. "
      "Rank by another figure, as with --metric accuracy.");
}

// The record as the trials' own folders show it, which are ahead of it if the sweep was killed.
SweepRecord recover_record(const fs::path& folder, const SweepRequest& request) {
  const std::string job = checksum_of_job(request.job);
  SweepRecord record = SweepRecord::read(folder).value_or(SweepRecord{job, "loss"});
  if (record.job != job) {
    throw InputError(
        "{} holds a sweep of another job, or of other data. Go on with the same, or set another 'output'.",
        folder.string());
  }
  const std::string earlier_metric = std::exchange(record.metric, request.metric.value_or(record.metric));
  const bool had_scores = has_any_score(record);
  if (request.is_lower_better) {
    record.is_lower_better = *request.is_lower_better;
  } else if (record.metric != earlier_metric) {
    record.is_lower_better = is_lower_better_for(record.metric);
  }
  for (Trial& trial : record.trials) {
    const fs::path run = folder / trial.name();
    const std::vector<RunStart> starts = read_start_history(run);
    if (trial.state == TrialState::kRunning) trial.state = TrialState::kStopped;
    if (!starts.empty() && starts.back().has_finished) {
      trial.state = TrialState::kFinished;
      trial.error.clear();
    }
    if (record.metric != earlier_metric) trial.score.reset();
    if (fs::exists(run / "job.yml")) keep_as_private_as({run / "job.yml"}, folder);
    record.read_results(trial, run);
  }
  if (had_scores && record.metric != earlier_metric && !has_any_score(record))
    throw InputError("--metric: no trial's folder has '{}'. Go on with '{}'.", record.metric, earlier_metric);
  return record;
}

// A metric that no trial reports must not become the default of the next start.
void fall_back_on_loss(SweepRecord& record, const fs::path& folder) {
  record.metric = "loss";
  record.is_lower_better = true;
  for (Trial& trial : record.trials) record.read_results(trial, folder / trial.name());
  record.write(folder);
}

// Adds the trials that the record lacks, and returns those of the request that have yet to run.
std::deque<Trial*> enter_trials(SweepRecord& record, const fs::path& folder, const SweepRequest& request) {
  const auto sorted = [](TrialSettings settings) {
    std::ranges::sort(settings);
    return settings;
  };
  std::map<TrialSettings, std::size_t> places;
  for (const Trial& trial : record.trials) places.emplace(sorted(trial.settings), trial.number - 1);
  for (const TrialSettings& settings : request.trials) {
    if (!places.emplace(sorted(settings), record.trials.size()).second) continue;
    record.trials.push_back({static_cast<int>(record.trials.size()) + 1, settings});
    if (const fs::path run = folder / record.trials.back().name(); fs::exists(run))
      throw InputError("{} is no trial of this sweep. Move it, or set another 'output'.", run.string());
  }
  std::deque<Trial*> waiting;
  for (const TrialSettings& settings : request.trials) {
    Trial& trial = record.trials[places.at(sorted(settings))];
    if (trial.state == TrialState::kFailed ? request.retries_failed : trial.state > TrialState::kDropped)
      waiting.push_back(&trial);
  }
  return waiting;
}

int show_results(const SweepRecord& record, const fs::path& folder, int status) {
  console::print("\n{}", record.ranked_table());
  const Trial* best = record.best();
  if (best != nullptr) console::print("\nThe best is {}\n", (folder / best->name()).string());
  if (compares_unlike_losses(record)) warn_of_unlike_losses();
  if (std::ranges::count(record.trials, TrialState::kFailed, &Trial::state) > 0)
    console::note("To run the failed trials again, add --retry-failed.");
  if (status != 0) {
    // After a fault in the command or the job, the error has said what to change.
    if (status != 2) console::note("The same command goes on with the sweep.");
    return status;
  }
  if (best == nullptr) console::error("no trial has finished with a score.");
  return best != nullptr ? 0 : 1;
}

}  // namespace

int sweep(Job job, const SweepRequest& request) {
  const fs::path path = sweep_folder_of(job);
  // A sweep that cannot start leaves no folder. The lock is released last, for a `stop` that waits for it.
  std::optional<LiveRun> live;
  std::optional<HeldFolder> folder;
  if (fs::exists(path)) lock_folder(folder.emplace(path));
  SweepRecord record = recover_record(path, request);
  const std::deque<Trial*> waiting = enter_trials(record, path, request);
  const bool nodes_vary = std::ranges::any_of(request.trials.at(0), is_about_nodes);
  const std::vector<Slot> slots =
      waiting.empty() ? std::vector<Slot>() : cut_into_slots(job, request.trial_workers, nodes_vary);
  const TrialQueue queue{request.job, slots, waiting};
  if (!waiting.empty()) console::note("Checking the trials.");
  if (const int status = check_trials(queue, path)) {
    if (status == 2 && slots.size() > 1 && !request.trial_workers)
      console::note("Each trial has one worker. If the job needs more, add --trial-workers N.");
    return status;
  }
  if (!folder) {
    fs::create_directories(path);
    lock_folder(folder.emplace(path));
    if (fs::exists(path / kSweepFile)) throw InputError("another sweep has just taken {}.", path.string());
  }
  AtomicFile::remove_leftovers(path / kSweepFile);
  record.write(path);
  fs::create_directories(path / "logs");
  live.emplace(path, path / "logs" / kLauncherLog);
  live->keep_record();
  if (!waiting.empty()) {
    console::note(fmt::format("Running {} of {} trials, {} at a time, in {}", waiting.size(),
                              record.trials.size(), std::min(slots.size(), waiting.size()), path.string()));
    if (compares_unlike_losses(record)) warn_of_unlike_losses();
    if (request.on_started) request.on_started(path);
  }
  const auto refuse_edited_job = [&] {
    if (checksum_of_job(request.job) != record.job)
      throw InputError(
          "the job has been edited or its data has changed, so later trials would differ. Undo that to go "
          "on.");
  };
  return live->end_with([&] {
    const bool drops_trials = !request.keeps_all && !compares_unlike_losses(record);
    const int status = run_trials(queue, record, *folder, *live, {drops_trials, refuse_edited_job});
    if (status == 2 && !has_any_score(record)) {
      fall_back_on_loss(record, folder->path());
      return status;
    }
    return show_results(record, folder->path(), status);
  });
}

}  // namespace trainrun
