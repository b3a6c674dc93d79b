#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "cli/commands/commands.h"
#include "cli/commands/run_folders.h"
#include "cli/launch/output_folder.h"
#include "cli/launch/progress.h"
#include "cli/runs/live_run.h"
#include "cli/runs/recorded_metrics.h"
#include "cli/runs/text_table.h"
#include "cli/sweep/sweep_record.h"
#include "cli/system/console.h"
#include "core/base/loss_text.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;

constexpr int kDeepestRun = 4;

struct ListedRun {
  fs::path folder;
  bool is_sweep = false;
  std::string state;
  RunStatus status;
  // A run's best evaluation, or the score of a sweep's best trial.
  Figures best;
  std::int64_t best_step = 0;
  std::string best_trial;
};

// `seen` has the real folders so far, to which a link may lead again.
void find_runs(const fs::path& folder, int depth, std::set<fs::path>& seen, std::vector<fs::path>& runs) {
  std::error_code unreadable;
  if (!fs::is_directory(folder, unreadable) || !seen.insert(fs::canonical(folder, unreadable)).second) return;
  if (holds_run_or_sweep(folder)) runs.push_back(folder);
  if (depth == kDeepestRun) return;
  std::set<fs::path> entries;
  for (fs::directory_iterator entry(folder, unreadable), end; entry != end; entry.increment(unreadable)) {
    if (!entry->path().filename().string().starts_with('.') && entry->is_directory(unreadable))
      entries.insert(entry->path());
  }
  for (const fs::path& entry : entries) find_runs(entry, depth + 1, seen, runs);
}

void add_sweep_results(ListedRun& run) {
  const SweepRecord record = SweepRecord::read(run.folder).value_or(SweepRecord{});
  if (const Trial* best = record.best(); best != nullptr && best->score) {
    run.best = {{record.metric, *best->score}};
    run.best_trial = best->name();
  }
}

void add_run_results(ListedRun& run, bool has_status) {
  RunProgress& progress = run.status.progress;
  // Until a job has taken a step, the metrics may be those of the run that it overwrites.
  if (has_status && run.status.state == RunState::kStarting) return;
  const RecordedMetrics metrics(run.folder);
  progress.step = metrics.last_step;
  if (const RecordedEvaluation* best = metrics.best()) {
    run.best = best->figures;
    run.best_step = best->step;
  }
  if (has_status) return;
  const std::vector<RunStart> starts = read_start_history(run.folder);
  const bool has_finished =
      starts.empty() ? fs::exists(run.folder / "summary.json") : starts.back().has_finished;
  run.state = has_finished ? "finished" : "unfinished";
  if (has_finished) progress.steps = progress.step;
}

ListedRun look_at_run(const fs::path& folder) {
  const std::optional<RunStatus> status = read_run_status(folder);
  ListedRun run{folder.lexically_normal(), !OutputFolder::holds_run(folder),
                status ? std::string(name_of(status->state)) : "unfinished", status.value_or(RunStatus{})};
  try {
    if (run.is_sweep) {
      add_sweep_results(run);
    } else {
      add_run_results(run, status.has_value());
    }
  } catch (const std::runtime_error& error) {
    console::warning(error.what());
  }
  return run;
}

std::string runs_as_json(const std::vector<ListedRun>& runs) {
  using nlohmann::ordered_json;
  const auto or_null = [](const auto& value) { return value ? ordered_json(*value) : ordered_json(); };
  ordered_json entries = ordered_json::array();
  for (const ListedRun& run : runs) {
    const RunProgress& progress = run.status.progress;
    ordered_json best;
    if (!run.best_trial.empty()) best["trial"] = run.best_trial;
    if (run.best_step > 0) best["step"] = run.best_step;
    for (const auto& [name, value] : run.best) {
      if (name != "samples") best[name] = value;
    }
    const bool has_launcher = run.status.pid != 0 && run.status.is_under_way();
    entries.push_back({{"run", run.folder.string()},
                       {"kind", run.is_sweep ? "sweep" : "run"},
                       {"state", run.state},
                       {"step", progress.step},
                       {"steps", progress.steps > 0 ? ordered_json(progress.steps) : ordered_json()},
                       {"seconds_left", or_null(progress.seconds_left)},
                       {"best", best},
                       {"exit_status", or_null(run.status.exit_status)},
                       {"host", has_launcher ? ordered_json(run.status.host) : ordered_json()},
                       {"pid", has_launcher ? ordered_json(run.status.pid) : ordered_json()}});
  }
  return entries.dump(2, ' ', false, ordered_json::error_handler_t::replace) + '\n';
}

std::string progress_cell(const ListedRun& run) {
  const RunProgress& progress = run.status.progress;
  if (progress.steps == 0) return progress.step > 0 ? fmt::format("step {}", progress.step) : "-";
  if (run.is_sweep) return fmt::format("{}/{} trials", progress.step, progress.steps);
  return fmt::format("{}/{} ({:.0f}%)", progress.step, progress.steps,
                     std::floor(100.0 * progress.step / progress.steps));
}

std::string best_cell(const ListedRun& run) {
  if (run.best.empty()) return "-";
  if (run.is_sweep)
    return fmt::format("{} {} in {}", run.best.begin()->first, loss_text(run.best.begin()->second),
                       run.best_trial);
  const std::string accuracy = run.best.contains("accuracy")
                                   ? fmt::format(", accuracy {:.2f}%{}", 100 * run.best.at("accuracy"),
                                                 run.best.contains("token_accuracy") ? " per token" : "")
                                   : "";
  return fmt::format("loss {}{} at step {}", loss_text(run.best.at("loss")), accuracy, run.best_step);
}

std::string runs_as_table(const std::vector<ListedRun>& runs) {
  TextTable rows{{"run", "state", "progress", "left", "best"}};
  for (const ListedRun& run : runs) {
    const std::optional<double> left = run.status.progress.seconds_left;
    rows.push_back({run.folder.string(), run.state, progress_cell(run), left ? format_duration(*left) : "-",
                    best_cell(run)});
  }
  return format_text_table(std::move(rows));
}

}  // namespace

int list_command(const Arguments& arguments) {
  std::optional<std::string> named;
  bool json = false;
  Options options("trainrun list", "Shows the runs in a folder, with their state, progress and best result.");
  options.add("FOLDER", "FOLDER", named, "Where to look; by default runs");
  options.flag("--json", json, "Print JSON");
  if (!options.parse(arguments)) return 0;
  if (named && !fs::is_directory(*named)) throw InputError("{} is not a folder.", *named);
  const fs::path folder = named.value_or("runs");
  std::set<fs::path> seen;
  std::vector<fs::path> folders;
  find_runs(folder, 0, seen, folders);
  std::vector<ListedRun> runs;
  runs.reserve(folders.size());
  for (const fs::path& each : folders) runs.push_back(look_at_run(each));
  if (runs.empty() && !json) {
    console::note(fmt::format("There are no runs in {}.", folder.string()));
  } else {
    console::print("{}", json ? runs_as_json(runs) : runs_as_table(runs));
  }
  return 0;
}

}  // namespace trainrun
