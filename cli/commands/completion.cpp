#include "cli/commands/completion.h"

#include <algorithm>

#include "cli/runs/recorded_metrics.h"
#include "cli/sweep/sweep_record.h"
#include "cli/system/console.h"
#include "core/base/error.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;
using OptionSummaries = std::vector<Options::Summary>;

// What the words before the last one have said.
struct TypedLine {
  // The option whose value comes next, if any.
  const Options::Summary* pending = nullptr;
  std::size_t positionals = 0;
  std::vector<fs::path> job_files;
  Arguments overrides;
  bool takes_sweeps = false;
};

const Options::Summary* option_named(const OptionSummaries& options, const std::string& name) {
  const auto found = std::ranges::find_if(
      options, [&](const Options::Summary& option) { return std::ranges::count(option.names, name) > 0; });
  return found == options.end() ? nullptr : &*found;
}

TypedLine read_typed(const Arguments& words, const OptionSummaries& options) {
  TypedLine line;
  for (const std::string& word : words) {
    if (const Options::Summary* option = std::exchange(line.pending, nullptr)) {
      // Reading a pipe would hang the shell.
      std::error_code absent;
      if (option == option_named(options, "--config") && fs::is_regular_file(word, absent))
        line.job_files.emplace_back(word);
      if (option == option_named(options, "--set")) line.overrides.push_back(word);
    } else if (!word.starts_with('-') || word == "--") {
      ++line.positionals;
    } else if (const Options::Summary* named = option_named(options, word);
               named != nullptr && named->takes_value) {
      line.pending = named;
    }
  }
  return line;
}

Config job_so_far(const TypedLine& line) {
  try {
    return Config::load(line.job_files, line.overrides);
  } catch (const InputError&) {
    return Config::load({}, {});
  }
}

// Finds the runs, and the folders on the way to them, within a bounded number of looks at the disk.
class RunFinder {
 public:
  RunFinder(bool takes_models, bool takes_sweeps)
      : takes_models_(takes_models), takes_sweeps_(takes_sweeps) {}

  Completions complete(const std::string& start) {
    const std::string parent = start.substr(0, start.rfind('/') + 1);
    Completions found{.takes_files = true};
    for (const fs::path& folder : folders_in(parent.empty() ? "." : parent)) {
      const std::string word = parent + folder.filename().string();
      if (!word.starts_with(start)) continue;
      const bool is_sweep = is_wanted_sweep(folder);
      if (is_wanted(folder)) found.candidates.push_back({word});
      // A sweep also leads to its trials.
      if ((is_sweep || !is_wanted(folder)) && leads_to_one(folder, 2))
        found.candidates.push_back({word + '/'});
    }
    return found;
  }

 private:
  std::vector<fs::path> folders_in(const fs::path& parent) {
    std::vector<fs::path> folders;
    std::error_code error;
    for (fs::directory_iterator entry(parent, error), end; !error && entry != end && looks_left_-- > 0;
         entry.increment(error)) {
      std::error_code broken_link;
      if (entry->is_directory(broken_link) && !entry->path().filename().string().starts_with('.'))
        folders.push_back(entry->path());
    }
    std::ranges::sort(folders);
    return folders;
  }

  bool is_wanted_sweep(const fs::path& folder) const {
    std::error_code absent;
    return takes_sweeps_ && fs::exists(folder / kSweepFile, absent);
  }

  bool is_wanted(const fs::path& folder) const {
    const auto has = [&](const char* name) {
      std::error_code absent;
      return fs::exists(folder / name, absent);
    };
    const bool is_run = has("job.yml") && (has("logs") || has(kMetricsFile) || has(".trainrun"));
    return is_run || is_wanted_sweep(folder) ||
           (takes_models_ && (has("config.json") || has("adapter_config.json") || has("manifest.json")));
  }

  // A folder that there was no time to search might.
  bool leads_to_one(const fs::path& folder, int depth) {
    const std::vector<fs::path> folders = folders_in(folder);
    return looks_left_ <= 0 || std::ranges::any_of(folders, [&](const fs::path& inner) {
             return is_wanted(inner) || (depth > 1 && leads_to_one(inner, depth - 1));
           });
  }

  bool takes_models_;
  bool takes_sweeps_;
  int looks_left_ = 20'000;
};

Completions complete_value(const Options::Summary& option, const std::string& start, const TypedLine& line) {
  const auto is_called = [&](std::string_view name) {
    return option.value_name == name || (option.is_positional && option.names.front() == name);
  };
  if (option.value_name.starts_with("KEY=")) return complete_assignment(start, job_so_far(line));
  if (is_called("RUN") || is_called("MODEL"))
    return RunFinder(is_called("MODEL"), line.takes_sweeps).complete(start);
  Completions found{.takes_files = is_called("FILE") || is_called("FOLDER") || is_called("PATH") ||
                                   start.find('/') != std::string::npos};
  for (const std::string& value : option.values) found.candidates.push_back({value});
  return found;
}

Completions complete_arguments(Arguments words, const OptionSummaries& options, bool takes_sweeps) {
  const std::string start = words.back();
  words.pop_back();
  TypedLine line = read_typed(words, options);
  line.takes_sweeps = takes_sweeps;
  OptionSummaries positionals;
  std::ranges::copy_if(options, std::back_inserter(positionals), &Options::Summary::is_positional);
  // The rest belongs to a launched command.
  if (positionals.empty() && line.positionals > 0) return {.takes_files = true};
  if (line.pending != nullptr) return complete_value(*line.pending, start, line);

  Completions found;
  if (const std::size_t equals = start.find('='); start.starts_with("--") && equals != std::string::npos) {
    const Options::Summary* option = option_named(options, start.substr(0, equals));
    if (option != nullptr) found = complete_value(*option, start.substr(equals + 1), line);
    for (Candidate& candidate : found.candidates) candidate.word.insert(0, start, 0, equals + 1);
  } else if (start.starts_with('-')) {
    for (const Options::Summary& option : options) {
      for (const std::string& name : option.names) found.candidates.push_back({name, option.help});
    }
  } else if (positionals.empty()) {
    found.takes_files = true;
  } else {
    found = complete_value(positionals[std::min(line.positionals, positionals.size() - 1)], start, line);
  }
  return found;
}

}  // namespace

int print_completions(const Arguments& words, const std::vector<Candidate>& subcommands,
                      const std::function<int(const Arguments&)>& run) {
  if (words.empty()) throw InputError("{} needs the words of a command line.", kCompleteOption);
  Completions found{subcommands};
  if (words.size() > 1 || words.front().starts_with('-')) {
    const std::ptrdiff_t skipped = std::ranges::count(subcommands, words.front(), &Candidate::word);
    Arguments asks_for_help(words.begin(), words.begin() + skipped);
    asks_for_help.emplace_back("--help");
    found = complete_arguments({words.begin() + skipped, words.end()},
                               Options::declared_by([&] { run(asks_for_help); }),
                               words.front() == "stop" || words.front() == "logs");
  }
  std::string lines = found.takes_files ? "files\n" : "words\n";
  for (Candidate& candidate : found.candidates) {
    const bool fits_a_line = console::printable(candidate.word) == candidate.word &&
                             candidate.word.find_first_of("\t\n") == std::string::npos;
    if (!fits_a_line || !candidate.word.starts_with(words.back())) continue;
    std::ranges::replace(candidate.help, '\n', ' ');
    lines += fmt::format("{}\t{}\n", candidate.word, console::printable(candidate.help));
  }
  console::write_result(lines);
  return 0;
}

}  // namespace trainrun
