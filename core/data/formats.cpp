#include "core/data/formats.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/io/file_pattern.h"

namespace trainrun {

namespace fs = std::filesystem;

SplitPlan::SplitPlan(const Config& section, const Config::Names& format_keys) : section_(section) {
  Config::Names keys{"format", "train", "eval", "eval_fraction", "shuffle", "revision"};
  keys.insert(keys.end(), format_keys.begin(), format_keys.end());
  section.expect_keys(keys);
  if (!train().present()) train().fail("is missing. Name the data to train on.");
  eval_fraction_ = section["eval_fraction"].number_or(0, kFraction);
  if (holds_out() && eval().present()) {
    section["eval_fraction"].fail("cannot be used together with 'eval'. Keep one of the two.");
  }
}

std::int64_t SplitPlan::share_of(std::int64_t count) const {
  return std::llround(static_cast<double>(count) * eval_fraction_);
}

std::int64_t SplitPlan::first_held_out(std::int64_t count, const std::string& source) const {
  if (!holds_out()) return count;
  const std::int64_t first = count - std::max<std::int64_t>(share_of(count), 1);
  if (first < 1) {
    section_["eval_fraction"].fail(fmt::format(
        "leaves none of the {} samples of {} to train on. Lower it, or add data.", count, source));
  }
  return first;
}

std::vector<fs::path> files_in(const Config& list, std::string_view example_pattern) {
  std::vector<fs::path> files;
  for (const Config& item : list.items()) {
    const fs::path path = item.path();
    std::error_code absent;
    if (fs::is_directory(path, absent)) {
      item.fail(fmt::format("is a folder. Name its files with a pattern, such as \"{}\".",
                            (path / example_pattern).string()));
    }
    const std::vector<fs::path> matches = has_wildcard(path) ? matching_files(path) : std::vector{path};
    if (matches.empty()) item.fail(fmt::format("is {}, which matches no file.", path.string()));
    files.insert(files.end(), matches.begin(), matches.end());
  }
  if (files.empty()) list.fail("names no file.");
  return files;
}

std::string name_of_files(const std::vector<fs::path>& files) {
  std::string first = files.front().string();
  if (files.size() == 1) return first;
  return fmt::format("{} and {} more {}", first, files.size() - 1, files.size() == 2 ? "file" : "files");
}

void write_absent_label(DataNeeds::Labels kind, void* target) {
  if (kind == DataNeeds::Labels::classes) {
    *static_cast<std::int32_t*>(target) = kIgnoredLabel;
  } else {
    *static_cast<float*>(target) = kind == DataNeeds::Labels::binary ? kIgnoredLabel : 0;
  }
}

}  // namespace trainrun
