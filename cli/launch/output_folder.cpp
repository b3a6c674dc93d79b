#include "cli/launch/output_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <ctime>
#include <fstream>
#include <set>

#include "cli/console.h"
#include "cli/launch/checkpoint_folder.h"
#include "cli/results/event_file.h"
#include "cli/results/trace_file.h"
#include "cli/system/files.h"
#include "cli/system/process.h"
#include "core/io/atomic_file.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;

// The first line of job.yml, by which a run is told from a folder of the user's own files.
constexpr std::string_view kMark = "# Written by trainrun: the merged job, with every default filled in.";
constexpr const char* kStaging = ".unfinished";

fs::path named_folder(const Config& output) {
  const std::string text = output.text();
  const std::optional<std::string> home = environment_variable("HOME");
  return home && text.starts_with("~/") ? *home + text.substr(1) : text;
}

// The files in `folder` that have the names of a run's.
std::vector<fs::path> run_files(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const char* name : {"model.safetensors", "model.onnx", "model.onnx.data", "summary.json",
                           "metrics.jsonl", "data_warnings.txt", kTraceFile}) {
    if (fs::exists(folder / name)) files.push_back(folder / name);
  }
  for (const std::string role : {"rank", "server"}) {
    const auto log = [&](int number) { return folder / "logs" / fmt::format("{}{}.log", role, number); };
    for (int number = 0; fs::exists(log(number)); ++number) files.push_back(log(number));
  }
  return files;
}

bool holds_run(const fs::path& folder) {
  std::string line;
  std::getline(std::ifstream(folder / "job.yml"), line);
  return line == kMark;
}

// Empty if the folder does not exist yet.
FileDescriptor lock_folder(const fs::path& folder) {
  FileDescriptor lock(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (lock && ::flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError("{} is in use by a job that is running. Wait for it, or set another 'output'.",
                     folder.string());
  }
  return lock;
}

void check_contents(const fs::path& folder, OutputFolder::Earlier earlier) {
  if (holds_run(folder)) {
    if (earlier != OutputFolder::Earlier::kRefuse) return;
    throw InputError(
        "{} already holds a run. Pass --overwrite to replace it, go on with --resume, or set another "
        "'output'.",
        folder.string());
  }
  std::vector<fs::path> files = run_files(folder);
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

bool is_read_by(const Job& job, const fs::path& file) {
  std::vector<fs::path> inputs(job.command.begin(), job.command.end());
  for (const Config::Input& input : job.config.inputs()) inputs.push_back(input.path);
  return std::ranges::any_of(inputs, [&](const fs::path& input) {
    std::error_code absent;
    return fs::equivalent(input, file, absent) || (file.filename().string().starts_with("model.") &&
                                                   fs::equivalent(input, file.parent_path(), absent));
  });
}

// job.yml has absolute paths, which a cluster would otherwise look for on each host.
void note_shipped_inputs(const Config& job) {
  std::vector<Config> paths;
  std::set<fs::path> seen;
  for (const Config::Input& input : job.inputs()) {
    if (input.written_as_relative && seen.insert(input.path).second)
      paths.emplace_back(Config::parse("path: none")["path"]).set_text(input.path.string());
  }
  if (!paths.empty()) job["launch"]["shipped_inputs"].set_items(paths);
}

// Which files a model comes with is known only once it is trained, too late to refuse the folder.
void set_aside(const fs::path& file) {
  fs::path backup = file.string() + ".orig";
  while (fs::exists(backup)) backup += ".orig";
  fs::rename(file, backup);
  console::warning(
      fmt::format("{} was not from a run of trainrun, and is now {}.", file.string(), backup.string()));
}

}  // namespace

void OutputFolder::check(const Job& job, Earlier earlier) {
  const Config output = job.config["output"];
  if (!output.present()) return;
  const fs::path folder = named_folder(output);
  fs::path existing = fs::absolute(folder);
  for (std::error_code ignored; !fs::exists(existing, ignored);) existing = existing.parent_path();
  if (!fs::is_directory(existing))
    output.fail(fmt::format("must be a folder, but {} is a file.", existing.string()));
  if (::access(existing.c_str(), W_OK) != 0) {
    output.fail(fmt::format("cannot be written: {}: {}.", existing.string(), std::strerror(errno)));
  }
  const FileDescriptor lock = lock_folder(folder);
  check_contents(folder, earlier);
  for (const Config::Input& input : job.config.inputs()) {
    if (!lies_within(fs::weakly_canonical(input.path), fs::weakly_canonical(CheckpointFolder(folder).path())))
      continue;
    throw InputError("{} is among the checkpoints that this job would replace. Set another 'output'.",
                     input.where);
  }
}

void OutputFolder::check_space(const Job& job, std::uint64_t checkpoint_bytes) {
  const Config output = job.config["output"];
  if (job.checkpoint.enabled)
    CheckpointFolder(output.present() ? named_folder(output) : "runs")
        .check_space(checkpoint_bytes, job.checkpoint);
}

OutputFolder::OutputFolder(const Job& job, Earlier earlier, const std::string& label) {
  const Config output = job.config["output"];
  try {
    path_ = output.present() ? named_folder(output) : make_new_folder(label);
    fs::create_directories(path_ / "logs");
  } catch (const fs::filesystem_error& error) {
    throw InputError("cannot make the output folder {}: {}. Set another 'output'.", error.path1().string(),
                     error.code().message());
  }
  lock_ = lock_folder(path_);
  check_contents(path_, earlier);
  replaces_run_ = holds_run(path_);
  if (earlier == Earlier::kOverwrite && replaces_run_) {
    CheckpointFolder(path_).remove_all();
    remove_all_that_start_with(path_ / kEventFilePrefix);
    for (const fs::path& file : run_files(path_)) {
      if (!is_read_by(job, file)) fs::remove(file);
    }
  }
  output.set_text(path_.string());
  note_shipped_inputs(job.config);
  write_file_atomically(path_ / "job.yml", fmt::format("{}\n{}", kMark, job.config.to_yaml()));
}

void OutputFolder::clear_staging() const {
  fs::remove_all(staging());
  fs::create_directory(staging());
}

OutputFolder::~OutputFolder() {
  std::error_code ignored;
  fs::remove_all(staging(), ignored);
}

fs::path OutputFolder::staging() const { return fs::absolute(path_ / kStaging); }

void OutputFolder::publish() const {
  for (const fs::path& file : files_named_by(staging())) {
    const fs::path target = path_ / file.lexically_relative(staging());
    fs::create_directories(target.parent_path());
    if (!replaces_run_ && fs::exists(target)) set_aside(target);
    fs::rename(file, target);
  }
}

}  // namespace trainrun
