#include "core/tools/new_job/new_job.h"

#include <cstdio>
#include <cstring>

#include "cli/commands/commands.h"
#include "cli/system/console.h"
#include "cli/system/process.h"
#include "core/base/error.h"
#include "core/io/privacy.h"
#include "core/train/job_check.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_to_replace(const fs::path& file) {
  throw InputError("{} exists already. Move it, or name another file with --output.", file.string());
}

// The file may have appeared while the data was being read.
void write_new_file(const fs::path& file, std::string_view text) {
  std::FILE* stream = std::fopen(file.c_str(), "wx");
  if (stream == nullptr && errno == EEXIST) refuse_to_replace(file);
  if (stream == nullptr) throw InputError("{}: cannot be written: {}.", file.string(), std::strerror(errno));
  const bool is_whole = std::fwrite(text.data(), 1, text.size(), stream) == text.size();
  if (std::fclose(stream) == 0 && is_whole) return;
  const std::string cause = std::strerror(errno);
  fs::remove(file);
  throw Error("{}: cannot be written: {}.", file.string(), cause);
}

void check_written_job(const fs::path& file) {
  try {
    const Config job = Config::load({file}, {});
    check_training_job(job, read_topology(job["nodes"]), false);
  } catch (const InputError& error) {
    throw InputError("{} was written, but does not train yet: {}", file.string(), error.what());
  }
}

}  // namespace

int new_job_command(const Arguments& arguments) {
  std::string data;
  std::string output = "job.yml";
  std::string label;
  std::vector<std::string> ignored;
  Options options("trainrun new-job", "Looks at your data, and writes a short job that trains on it.");
  options.add("DATA", "PATH", data, "A file of data, or a folder");
  options.require();
  options.add("-o,--output", "FILE", output, "The new job file (job.yml)");
  options.add("--label", "NAME", label, "The column or field to predict, in place of a guess");
  options.add("--ignore", "NAME", ignored, "A column or field to leave out; repeatable");
  if (!options.parse(arguments)) return 0;
  std::error_code absent;
  if (fs::exists(fs::symlink_status(output, absent))) refuse_to_replace(output);
  if (output.empty() || !fs::is_directory(fs::absolute(output).parent_path(), absent))
    throw InputError("--output: '{}' is not in a folder that exists. Make the folder first.", output);

  const GuessedJob job = guess_job({data, output, label, ignored});
  // The job names the data's columns and classes.
  keep_as_private_as({fs::absolute(data)}, output);
  write_new_file(output, job.yaml);
  for (const std::string& guess : job.guesses) console::print("- {}\n", guess);
  // Checking a pretrained model would download it.
  if (!job.is_pretrained) check_written_job(output);
  console::print("Wrote {}, which says the same in its comments. To train:\n  trainrun -c {}\n", output,
                 shell_quoted(output));
  return 0;
}

}  // namespace trainrun
