#include "cli/launch/output_folder.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <ctime>
#include <fstream>
#include <set>

#include "cli/launch/base_files.h"
#include "cli/launch/event_file.h"
#include "cli/launch/trace_file.h"
#include "cli/runs/live_run.h"
#include "cli/runs/recorded_metrics.h"
#include "cli/system/console.h"
#include "cli/system/files.h"
#include "core/checkpoint/stored_job.h"
#include "core/config/path_variables.h"
#include "core/io/atomic_file.h"
#include "core/model/lora/peft_folder.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;

// The first line of job.yml, by which a run is told from a folder of the user's own files.
constexpr std::string_view kMark = "# Written by trainrun: the merged job, with every default filled in.";
constexpr const char* kStaging = ".unfinished";

// The files that a run writes as it goes, which are ours by their names.
std::vector<fs::path> running_records(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const char* name : {kMetricsFile, kTraceFile}) {
    if (fs::exists(folder / name)) files.push_back(folder / name);
  }
  if (const fs::path log = folder / "logs" / kLauncherLog; fs::exists(log)) files.push_back(log);
  for (const std::string role : {"rank", "server"}) {
    const auto log = [&](int number) { return folder / "logs" / fmt::format("{}{}.log", role, number); };
    for (int number = 0; fs::exists(log(number)); ++number) files.push_back(log(number));
  }
  return files;
}

void check_contents(const fs::path& folder, OutputFolder::Earlier earlier) {
  if (OutputFolder::holds_run(folder)) {
    if (earlier != OutputFolder::Earlier::kRefuse) return;
    throw InputError(
        "{} already holds a run. Pass --overwrite to replace it, go on with --resume, or set another "
        "'output'.",
        folder.string());
  }
  std::vector<fs::path> files = running_records(folder);
  for (const char* name : {"model.safetensors", kAdapterFile, kAdapterConfigFile, "model.onnx",
                           "model.onnx.data", "summary.json", "data_warnings.txt"}) {
    if (fs::exists(folder / name)) files.push_back(folder / name);
  }
  if (CheckpointFolder(folder).holds_any()) files.push_back(CheckpointFolder(folder).path());
  if (fs::exists(folder / "job.yml")) files.push_back(folder / "job.yml");
  if (files.empty()) return;
  throw InputError(
      "{} is not from a run of trainrun, so not even --overwrite replaces it. Move it, or set another "
      "'output'.",
      files.front().string());
}

fs::path make_new_folder(const std::string& label) {
  char stamp[32];
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::strftime(stamp, sizeof stamp, "%Y%m%d-%H%M%S", ::localtime_r(&now, &local));
  fs::create_directories("runs");
  for (int attempt = 1;; ++attempt) {
    fs::path folder =
        fmt::format("runs/{}-{}{}", label, stamp, attempt > 1 ? fmt::format("-{}", attempt) : "");
    if (fs::create_directory(folder)) return folder;
  }
}

fs::path make_folder(const Config& output, const std::string& label) {
  try {
    fs::path path = output.present() ? fs::path(output.text()) : make_new_folder(label);
    fs::create_directories(path / "logs");
    return path;
  } catch (const fs::filesystem_error& error) {
    throw InputError("cannot make the output folder {}: {}. Set another 'output'.", error.path1().string(),
                     error.code().message());
  }
}

bool is_same_file(const fs::path& one, const fs::path& other) {
  std::error_code absent;
  return fs::equivalent(one, other, absent);
}

bool is_named_by(const Job& job, const fs::path& file) {
  const auto is_it = [&](const fs::path& input) { return is_same_file(input, file); };
  return std::ranges::any_of(job.command, is_it) ||
         std::ranges::any_of(job.config.inputs(), is_it, &Config::Input::path);
}

// An adapter is of no use without its base model, which the run does not copy.
void refuse_to_replace_base(const Config& model, const fs::path& folder) {
  if (!model.is_map() || !model["lora"].present()) return;
  for (const char* key : {"from", "weights"}) {
    for (const Config::Input& input : model[key].inputs()) {
      if (!is_same_file(fs::is_directory(input.path) ? input.path : input.path.parent_path(), folder))
        continue;
      throw InputError(
          "{} is in the run that this job would replace, and the adapter needs it. Set another 'output'.",
          input.where);
    }
  }
}

// A rank that a cluster manager has started does not have the launcher's umask.
void apply_umask(const fs::path& file) {
  const mode_t mask = ::umask(S_IRWXG | S_IRWXO);
  ::umask(mask);
  std::error_code unsupported;
  fs::permissions(file, static_cast<fs::perms>(mask), fs::perm_options::remove, unsupported);
}

// job.yml has absolute paths, which a cluster would otherwise look for on each host.
void note_shipped_inputs(const Config& job) {
  std::vector<Config> paths;
  std::set<fs::path> seen;
  for (const Config::Input& input : job.inputs()) {
    if (input.written_as_relative && input.hub_name.empty() && seen.insert(input.path).second)
      paths.emplace_back(Config::parse("path: none")["path"]).set_text(input.path.string());
  }
  if (!paths.empty()) job["launch"]["shipped_inputs"].set_items(paths);
}

}  // namespace

void lock_folder(const HeldFolder& folder) {
  if (::flock(folder.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError("{} is in use by a job that is running. Wait for it, or set another 'output'.",
                     folder.path().string());
  }
}

bool OutputFolder::holds_run(const fs::path& folder) {
  std::string line;
  std::getline(std::ifstream(folder / "job.yml"), line);
  return line == kMark;
}

void OutputFolder::check(const Job& job, Earlier earlier) {
  const Config output = job.config["output"];
  if (!output.present()) return;
  const fs::path folder = output.text();
  fs::path existing = fs::absolute(folder);
  for (std::error_code ignored; !fs::exists(existing, ignored);) existing = existing.parent_path();
  if (!fs::is_directory(existing))
    output.fail(fmt::format("must be a folder, but {} is a file.", existing.string()));
  if (::access(existing.c_str(), W_OK) != 0) {
    output.fail(fmt::format("cannot be written: {}: {}.", existing.string(), std::strerror(errno)));
  }
  if (fs::exists(folder)) lock_folder(HeldFolder(folder));
  check_contents(folder, earlier);
  if (earlier == Earlier::kOverwrite && holds_run(folder))
    refuse_to_replace_base(job.config["model"], folder);
  for (const Config::Input& input : job.config.inputs()) {
    if (!lies_within(fs::weakly_canonical(input.path), fs::weakly_canonical(CheckpointFolder(folder).path())))
      continue;
    throw InputError("{} is among the checkpoints that this job would replace. Set another 'output'.",
                     input.where);
  }
}

void OutputFolder::check_space(const Job& job, const CheckedJob& checked) {
  const Config output = job.config["output"];
  if (job.checkpoint.enabled)
    CheckpointFolder(output.present() ? output.text() : "runs")
        .check_space(checked.checkpoint_bytes, checked.frozen_bytes, job.checkpoint);
}

OutputFolder::OutputFolder(const Job& job, const CheckedJob& checked, Earlier earlier,
                           const std::string& label, RunStart start)
    : job_(job),
      checked_(checked),
      folder_(make_folder(job.config["output"], label)),
      start_(std::move(start)) {
  lock_folder(folder_);
  check_contents(path(), earlier);
  holds_other_run_ = earlier == Earlier::kOverwrite && holds_run(path());
  if (holds_run(path())) starts_ = read_start_history(path());
  // After a requeue, a script must still know which of its own earlier commands had finished.
  if (earlier != Earlier::kResume) {
    std::erase_if(starts_, [this](const RunStart& other) {
      return start_.slurm_job.empty() || other.slurm_job != start_.slurm_job;
    });
  }
  starts_.push_back(start_);
  job.config["output"].set_text(with_literal_dollars(path().string()));
  note_shipped_inputs(job.config);
  job_file_ = fmt::format("{}\n{}", kMark,
                          earlier == Earlier::kResume
                              ? yaml_with_original_bases(job.config, load_stored_job(path()), path())
                              : job.config.to_yaml());
  fs::remove_all(waiting_room());
  fs::create_directories(waiting_room() / "logs");
  if (earlier != Earlier::kResume || !checkpoints().holds_any() || !fs::exists(base_folder_of(path())))
    prepare_base_files();
  if (!holds_run(path()) || !job.trains()) take_over();
}

OutputFolder::~OutputFolder() {
  try {
    fs::remove_all(staging());
    // The logs of a job that failed to overwrite the run stay, since its error names them.
    fs::remove_all(holds_other_run_ ? waiting_room() / "base" : waiting_room());
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): the folder is gone, or is tidied
                                         // next time.
  }
}

void OutputFolder::prepare_base_files() const {
  if (!job_.command.empty() || !job_.checkpoint.enabled) return;
  try {
    copy_base_files(job_.config, checked_.artifact_names, waiting_room() / "base");
  } catch (const fs::filesystem_error& error) {
    fs::remove_all(waiting_room() / "base");
    console::warning(fmt::format("cannot keep a copy of {}: {}. The run will need it for --resume.",
                                 error.path1().string(), error.code().message()));
  }
}

void OutputFolder::take_over() {
  if (std::exchange(has_taken_over_, true)) return;
  OwnFiles own = own_files();
  own.save();
  // Wherever the launcher is killed, the history must not claim another run's files for this start.
  write_start_history(path(), holds_other_run_ ? std::vector<RunStart>() : starts_);
  if (holds_other_run_) remove_other_run(own);
  holds_other_run_ = false;
  for (const fs::path& log : fs::directory_iterator(waiting_room() / "logs"))
    fs::rename(log, logs() / log.filename());
  if (fs::exists(waiting_room() / "base")) {
    fs::remove_all(base_folder_of(path()));
    fs::rename(waiting_room() / "base", base_folder_of(path()));
  }
  if (!checked_.encoding_name.empty()) {
    write_file_atomically(waiting_room() / checked_.encoding_name, checked_.encoding);
    own.install(waiting_room() / checked_.encoding_name, checked_.encoding_name);
  }
  own.save();
  write_file_atomically(path() / "job.yml", job_file_);
  write_start_history(path(), starts_);
  fs::remove_all(waiting_room());
}

void OutputFolder::remove_other_run(OwnFiles& own) const {
  checkpoints().remove_all();
  remove_all_that_start_with(path() / kEventFilePrefix);
  for (const fs::path& file : running_records(path())) {
    if (!is_named_by(job_, file)) fs::remove(file);
  }
  own.discard([this](const std::string& name) { return !is_needed_by_job(name); },
              OwnFiles::Changed::kSetAside);
  fs::remove_all(base_folder_of(path()));
}

// A job that starts from the run that it overwrites reads that run's files again if it restarts.
bool OutputFolder::is_needed_by_job(const std::string& name) const {
  if (is_named_by(job_, path() / name)) return true;
  const bool names_folder = is_named_by(job_, path());
  if (name.starts_with("model.") || name == kAdapterFile || name == kAdapterConfigFile) return names_folder;
  if (names_folder && !job_.command.empty()) return name != "summary.json";
  const auto lies_here = [this](const Config::Input& input) {
    return is_same_file(input.path.parent_path(), path());
  };
  return std::ranges::count(checked_.artifact_names, name) > 0 &&
         (names_folder || std::ranges::any_of(job_.config.inputs(), lies_here));
}

OwnFiles OutputFolder::own_files() const { return {path(), holds_run(path())}; }

fs::path OutputFolder::waiting_room() const { return path() / kPrivateFolder / kWaitingRoom; }

fs::path OutputFolder::logs() const { return (holds_other_run_ ? waiting_room() : path()) / "logs"; }

fs::path OutputFolder::staging() const { return fs::absolute(path() / kStaging); }

void OutputFolder::clear_staging() const {
  fs::remove_all(staging());
  fs::create_directory(staging());
}

void OutputFolder::publish() {
  take_over();
  std::set<std::string> names;
  for (const fs::path& file : files_named_by(staging())) names.insert(file.lexically_relative(staging()));
  if (names.contains(kAdapterFile)) name_base_model(staging(), job_.config["model"]);
  OwnFiles own = own_files();
  // What came with an earlier model would be taken for part of the new one.
  if (names.contains("model.safetensors") || names.contains(kAdapterFile)) {
    own.discard(
        [&](const std::string& name) { return !names.contains(name) && !is_named_by(job_, path() / name); },
        OwnFiles::Changed::kLeave);
  }
  for (const std::string& name : names) {
    apply_umask(staging() / name);
    own.install(staging() / name, name);
  }
  own.save();
  starts_.back().has_finished = true;
  write_start_history(path(), starts_);
}

}  // namespace trainrun
