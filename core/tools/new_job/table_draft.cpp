// The job for a table of numbers and categories.
#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/data/formats.h"
#include "core/io/unicode.h"
#include "core/tools/new_job/drafts.h"
#include "core/tools/new_job/table_features.h"

namespace trainrun {
namespace {

bool holds_quantities(const ColumnSurvey& label) {
  constexpr std::size_t kMostNumberedClasses = 20;
  if (!label.is_numeric()) return false;
  const bool is_called_class =
      has_word(label.name, {"label", "labels", "class", "category"}) && !label.is_nearly_unique();
  return label.numbers.fractions > 0 || (label.different.size() > kMostNumberedClasses && !is_called_class);
}

// Training takes labels that differ only in this for spellings of one class, if there are two classes.
std::string folded_label(const std::string& label) {
  return to_lower(label.ends_with('.') ? label.substr(0, label.size() - 1) : label);
}

// Every spelling of the positive class, or nothing unless there are two classes. It is the rarer one, unless
// the names tell.
std::vector<std::string> positive_labels(const RecordSurvey::Labels& train,
                                         const RecordSurvey::Labels& eval) {
  std::map<std::string, std::int64_t> classes;
  for (const auto& [label, count] : train.counts) classes[folded_label(label)] += count;
  if (classes.size() != 2) return {};
  std::string positive =
      std::ranges::min_element(classes, {}, [](const auto& entry) { return entry.second; })->first;
  for (const char* word : {"1", "yes", "true", "positive"}) {
    if (classes.contains(word)) positive = word;
  }
  std::set<std::string> spellings;
  for (const auto* labels : {&train, &eval}) {
    for (const auto& entry : labels->counts) {
      if (folded_label(entry.first) == positive) spellings.insert(entry.first);
    }
  }
  return {spellings.begin(), spellings.end()};
}

bool knows_every_class(const RecordSurvey::Labels& train, const RecordSurvey::Labels& eval, bool folds) {
  std::set<std::string> known;
  for (const auto& entry : train.counts) known.insert(folds ? folded_label(entry.first) : entry.first);
  return std::ranges::all_of(eval.counts, [&](const auto& entry) {
    return known.contains(folds ? folded_label(entry.first) : entry.first);
  });
}

// The job's `missing` applies to the label too. "None" and "-" may well be classes, and so may an NA that is
// common.
void settle_gaps_in_label(RecordSurvey::Labels& labels, const ColumnSurvey& label, const std::string& source,
                          std::set<std::string>& missing) {
  for (const auto& [name, rows] : labels.counts) {
    if (is_word_for_missing(name) && name != "None" && name != "-" && 10 * rows <= label.filled) {
      missing.insert(name);
      labels.bad_rows += rows;
    } else if (missing.contains(name)) {
      throw InputError(
          "{}: {} is a class of {}, in {} rows, and also stands for a gap among the numbers of another "
          "column. "
          "Empty those cells, or rename the class.",
          source, shown(name), shown(label.name), rows);
    }
  }
  for (const std::string& gap : missing) labels.counts.erase(gap);
}

void refuse_row_of_totals(const RecordSurvey& survey, const ColumnSurvey& label, const std::string& source) {
  const auto summed = std::ranges::find_if(survey.columns, &ColumnSurvey::ends_in_total);
  // Training leaves out a row that has no label.
  if (summed == survey.columns.end() || !label.is_last_filled) return;
  throw InputError("{}: the last row is no sample, but has the total of {}. Remove that row.", source,
                   shown(summed->name));
}

std::string describe_quantities(const NumberSurvey& numbers) {
  constexpr double kLeastDeviation = 0.01;
  if (numbers.deviation() >= kLeastDeviation) return "quantities";
  return fmt::format(
      "quantities. Beware: they vary by only {:.1g}, which is too little to learn well. Give them in a "
      "smaller unit",
      numbers.deviation());
}

std::string describe_classes(const RecordSurvey::Labels& labels, std::int64_t classes) {
  std::vector<std::string> names;
  names.reserve(labels.counts.size());
  for (const auto& entry : labels.counts) names.push_back(entry.first);
  return fmt::format("{} classes: {}", classes, shown(names));
}

}  // namespace

void draft_for_table(JobDraft& draft, DataFiles files, const RecordSurvey& survey,
                     const ColumnSurvey& label) {
  const std::string source = name_of_files(files.train);
  refuse_row_of_totals(survey, label, source);
  if (!survey.columns_lacking_in(files.eval).empty()) files.pass_over_eval();
  TableFeatures features = choose_features(survey, files, label);
  if (features.numeric.empty() && features.categorical.empty())
    throw InputError("{}: has no column of numbers or categories from which to predict {}.", source,
                     shown(label.name));
  const bool is_regression = holds_quantities(label);
  RecordSurvey::Labels labels =
      survey.labels_in(files.train, label, label.is_numeric() ? features.missing : std::set<std::string>());
  if (!label.is_numeric()) settle_gaps_in_label(labels, label, source, features.missing);
  if (labels.counts.size() < 2 ||
      (!is_regression && (labels.counts.size() > kMostGuessedClasses || label.is_nearly_unique())))
    throw InputError(
        "{}: {} has too few or too many different values to predict. Name another column with --label.",
        source, shown(label.name));
  RecordSurvey::Labels later = survey.labels_in(files.eval, label, features.missing);
  if (later.counts.empty() ||
      (!is_regression && !knows_every_class(labels, later, !positive_labels(labels, {}).empty()))) {
    files.pass_over_eval();
    later = {};
  }

  draft.set_data("format", "csv", fmt::format("The data is a table of {} rows.", survey.records));
  draft.set_files(files, survey.records);
  if (!survey.layout.has_header)
    draft.set_data("columns", yaml_list(survey.layout.names),
                   "The first row looks like data and not like a header, so the columns are named here.");
  const std::vector<std::string> positive =
      is_regression ? std::vector<std::string>() : positive_labels(labels, later);
  Prediction prediction{.scores = positive.empty() ? std::ssize(labels.counts) : 2};
  if (is_regression)
    prediction = {"mse", 1, std::max(std::abs(label.numbers.least), std::abs(label.numbers.most))};
  draft.set_data("label", yaml_text(label.name),
                 fmt::format("{} is the column to predict, and holds {}. For another column, run new-job "
                             "again with `--label NAME`.",
                             shown(label.name),
                             is_regression ? describe_quantities(label.numbers)
                                           : describe_classes(labels, prediction.scores)));
  if (!positive.empty()) draft.set_data("positive", yaml_list(positive));
  set_features(draft, survey, features);
  if (const std::int64_t bad_rows = std::max(labels.bad_rows, later.bad_rows); bad_rows > 0) {
    draft.set_data("max_bad_rows", std::to_string(bad_rows),
                   fmt::format("Rows that are short or long, or have no label, are left out. There are {}, "
                               "and training lists them.",
                               labels.bad_rows + later.bad_rows));
  }
  if (features.categorical.empty()) {
    add_perceptron(draft, prediction, survey.records);
  } else {
    add_wide_and_deep(draft, prediction, survey.records);
  }
}

}  // namespace trainrun
