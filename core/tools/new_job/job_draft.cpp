#include "core/tools/new_job/job_draft.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <utility>

#include "core/config/config.h"
#include "core/config/path_variables.h"
#include "core/io/file_pattern.h"
#include "core/io/unicode.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;

// Some readers of YAML end a line at these characters or refuse them, and others turn the text around.
bool needs_escape(char32_t character) {
  return (character >= 0x80 && character <= 0xA0) || (character >= 0x2028 && character <= 0x202E) ||
         (character >= 0x2066 && character <= 0x2069) || character == 0xFEFF || character == 0xFFFE ||
         character == 0xFFFF;
}

std::string in_quotation_marks(std::string_view text) {
  const Config value = Config::parse("");
  value.set_text(text);
  std::string written = value.to_yaml();
  written.pop_back();
  if (!written.starts_with('"')) return '"' + written + '"';
  if (valid_utf8_length(written) != written.size()) return written;
  std::string escaped;
  for (std::string_view rest = written; !rest.empty();) {
    const char32_t character = take_character(rest);
    if (needs_escape(character)) {
      escaped += fmt::format("\\u{:04x}", static_cast<std::uint32_t>(character));
    } else {
      append_character(escaped, character);
    }
  }
  return escaped;
}

// Breaks `text` into lines at spaces, but never within quotation marks, so that no name starts a line.
std::string wrapped(std::string_view text, const std::string& first_lead, const std::string& lead) {
  constexpr std::size_t kWidth = 110;
  std::string lines;
  std::string line = first_lead;
  bool is_quoted = false;
  for (std::size_t start = 0, end = 0; end <= text.size(); ++end) {
    if (end < text.size() && (is_quoted || text[end] != ' ')) {
      if (text[end] == '"') is_quoted = !is_quoted;
      if (text[end] == '\\' && end + 1 < text.size()) ++end;
      continue;
    }
    if (start > 0 && line.size() + 1 + end - start > kWidth) {
      lines += std::exchange(line, lead) + '\n';
    } else if (start > 0) {
      line += ' ';
    }
    line += text.substr(start, end - start);
    start = end + 1;
  }
  return lines + line + '\n';
}

}  // namespace

std::string yaml_text(std::string_view text) {
  static const std::set<std::string> kOtherValues{"y",   "n",    "yes",   "no",  "on",
                                                  "off", "true", "false", "null"};
  const auto is_harmless = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-./").find(c) != std::string_view::npos;
  };
  const bool starts_as_word = !text.empty() && (std::isalpha(static_cast<unsigned char>(text[0])) != 0 ||
                                                text[0] == '/' || text.starts_with("../"));
  const bool is_plain =
      starts_as_word && std::ranges::all_of(text, is_harmless) && !kOtherValues.contains(to_lower(text));
  return is_plain ? std::string(text) : in_quotation_marks(text);
}

std::string yaml_list(const std::vector<std::string>& texts) {
  std::vector<std::string> items(texts.size());
  std::ranges::transform(texts, items.begin(), yaml_text);
  return fmt::format("[{}]", fmt::join(items, ", "));
}

std::string shown(std::string_view text) {
  constexpr std::size_t kLongest = 40;
  std::string start(text.substr(0, kLongest));
  const bool is_cut = text.size() > kLongest;
  return in_quotation_marks(take_text(start, is_cut) + (is_cut ? "..." : ""));
}

std::string shown(const std::vector<std::string>& texts) {
  constexpr std::size_t kMostShown = 5;
  std::vector<std::string> first;
  for (std::size_t i = 0; i < std::min(texts.size(), kMostShown); ++i) first.push_back(shown(texts[i]));
  return fmt::format("{}{}", fmt::join(first, ", "),
                     texts.size() > kMostShown ? fmt::format(" and {} more", texts.size() - kMostShown) : "");
}

JobDraft::JobDraft(const JobRequest& request) : request_(request) {}

void JobDraft::set(const std::string& key, const std::string& value, const std::string& guess) {
  sections_[key] = {key, value, guess};
}

void JobDraft::set_data(const std::string& key, const std::string& value, const std::string& guess) {
  data_.push_back({key, value, guess});
}

std::string JobDraft::path(const fs::path& file) const {
  const fs::path absolute = fs::absolute(file);
  fs::path named = absolute;
  if (request_.data.is_relative()) {
    // A job's paths start from its folder, with the links on the way followed.
    const fs::path from = fs::weakly_canonical(fs::absolute(request_.job_file).parent_path());
    named = (fs::weakly_canonical(absolute.parent_path()) / absolute.filename()).lexically_relative(from);
  }
  const std::string text = with_literal_dollars(named.string());
  return yaml_text(text.starts_with('~') ? "./" + text : text);
}

std::string JobDraft::paths(const std::vector<fs::path>& files) const {
  constexpr std::size_t kMostListed = 4;
  if (files.size() == 1) return path(files.front());
  const fs::path pattern = files.front().parent_path() / ("*" + files.front().extension().string());
  if (files.size() > kMostListed && matching_files(pattern) == files) return path(pattern);
  std::vector<std::string> items;
  items.reserve(files.size());
  for (const fs::path& file : files) items.push_back(path(file));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

void JobDraft::set_files(const DataFiles& files, std::int64_t samples) {
  set_data("train", paths(files.train),
           files.others.empty()
               ? ""
               : fmt::format("The job does not use {}. Add to `train` or `eval` what belongs there.",
                             shown(files.others)));
  if (files.eval.empty()) return hold_out(samples);
  set_data("eval", paths(files.eval),
           fmt::format("By its name, {} is for evaluation. To hold out a share of the training data instead, "
                       "replace `eval` with `eval_fraction: 0.1`.",
                       shown(files.eval.front().filename().string())));
}

void JobDraft::hold_out(std::int64_t samples) {
  const int percent = samples < 500 ? 20 : samples < 200'000 ? 10 : 1;
  set_data("eval_fraction", fmt::format("{}", percent / 100.0),
           fmt::format("{}% of the data is held out for evaluation. To evaluate on other data, replace this "
                       "key with `eval`.",
                       percent));
}

void JobDraft::set_pretrained(const std::string& hub_name, const std::string& more,
                              const std::string& guess) {
  set("model", fmt::format("{{from: {}, {}}}", hub_name, more),
      guess +
          " It is downloaded when the job first runs. For another one, give `from` a hub name or a folder.");
  is_pretrained_ = true;
  use_whole_machine();
}

void JobDraft::use_whole_machine() { set("nodes", "[{host: localhost, workers: auto}]"); }

GuessedJob JobDraft::finish() const {
  GuessedJob job{.yaml = "# trainrun new-job wrote this job. The comments say what it guessed.\n",
                 .is_pretrained = is_pretrained_};
  const auto write = [&](const Entry& entry, const std::string& indent) {
    if (!entry.guess.empty()) {
      job.guesses.push_back(entry.guess);
      job.yaml += wrapped(entry.guess, indent + "# ", indent + "# ");
    }
    const std::string lead = indent + entry.key + ':';
    job.yaml += entry.value.starts_with('\n') ? lead + entry.value + '\n'
                                              : wrapped(entry.value, lead + ' ', indent + "    ");
  };
  job.yaml += "data:\n";
  for (const Entry& entry : data_) write(entry, "  ");
  for (const char* key : {"model", "loss", "train", "optimizer", "nodes"}) {
    if (!sections_.contains(key)) continue;
    if (!sections_.at(key).guess.empty()) job.yaml += '\n';
    write(sections_.at(key), "");
  }
  return job;
}

}  // namespace trainrun
