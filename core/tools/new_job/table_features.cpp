#include "core/tools/new_job/table_features.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace trainrun {
namespace {

bool has_long_tail(const NumberSurvey& numbers) {
  return numbers.least >= 0 && numbers.most > 100 && numbers.most > numbers.mean() + 10 * numbers.deviation();
}

bool names_its_row(const ColumnSurvey& column) {
  if (!column.is_nearly_unique()) return false;
  return !column.is_numeric() ||
         (column.numbers.fractions == 0 && has_word(column.name, {"id", "index", "row", "unnamed"}));
}

}  // namespace

bool is_usable_feature(const ColumnSurvey& column) {
  return column.different.size() > 1 && !names_its_row(column) && !column.counts_rows();
}

TableFeatures choose_features(const RecordSurvey& survey, const DataFiles& files, const ColumnSurvey& label) {
  // A count, as of days, may be all that there is to learn from.
  const bool has_only_counts = std::ranges::none_of(survey.columns, [&](const ColumnSurvey& column) {
    return &column != &label && is_usable_feature(column);
  });
  TableFeatures features;
  std::set<std::string> read_as_numbers;
  for (const ColumnSurvey& column : survey.columns) {
    const bool is_feature =
        has_only_counts ? column.counts_rows() && !names_its_row(column) : is_usable_feature(column);
    if (column.is_numeric() && (is_feature || &column == &label)) {
      read_as_numbers.insert(column.name);
      for (const auto& entry : column.odd_cells) features.missing.insert(entry.first);
      features.has_formatted_numbers |= column.numbers.formatted > 0;
    }
    if (&column == &label) continue;
    (!is_feature           ? features.unused
     : column.is_numeric() ? features.numeric
                           : features.categorical)
        .push_back(column.name);
    if (is_feature && column.is_numeric() && has_long_tail(column.numbers))
      features.skewed.push_back(column.name);
    if (is_feature && !column.is_numeric() && column.compared < column.filled)
      features.hashed.push_back(yaml_text(column.name) + ": 1000000");
  }
  RecordSurvey::NumberCells later = survey.number_cells_in(files.eval, read_as_numbers);
  features.missing.merge(later.gaps);
  features.has_formatted_numbers |= later.are_formatted;
  features.copies_of_label = survey.copies_of(label, files.train);
  return features;
}

void set_features(JobDraft& draft, const RecordSurvey& survey, const TableFeatures& features) {
  constexpr std::size_t kMostListed = 50;
  std::string guess = fmt::format("The model learns from {} columns of numbers and {} of categories.",
                                  features.numeric.size(), features.categorical.size());
  if (!features.categorical.empty()) guess += " Move a column whose numbers are codes to `categorical`.";
  if (!features.unused.empty())
    guess += fmt::format(" It does not use {}, where the cells are all the same, or only name their rows.",
                         shown(features.unused));
  if (!survey.repeated_names.empty())
    guess += fmt::format(" It does not use {} either, until each column has a name of its own.",
                         shown(survey.repeated_names));
  if (!features.copies_of_label.empty())
    guess += fmt::format(
        " Beware: {} gives the answer away in every row. Remove it, unless it is known "
        "before the answer is.",
        shown(features.copies_of_label));
  const bool is_every_column =
      features.numeric.size() + 1 == survey.layout.names.size() && features.copies_of_label.empty();
  if (!features.numeric.empty() && !(is_every_column && features.numeric.size() > kMostListed))
    draft.set_data("numeric", yaml_list(features.numeric), std::exchange(guess, ""));
  if (!features.categorical.empty()) draft.set_data("categorical", yaml_list(features.categorical), guess);
  if (!features.hashed.empty())
    draft.set_data("hash_buckets", fmt::format("{{{}}}", fmt::join(features.hashed, ", ")),
                   "These columns have so many categories that they are hashed.");
  if (!features.skewed.empty() && features.numeric.size() <= kMostListed)
    draft.set_data("log1p", yaml_list(features.skewed),
                   "These columns have a few very large values, so their logarithm is taken.");
  if (!features.missing.empty())
    draft.set_data(
        "missing", yaml_list({features.missing.begin(), features.missing.end()}),
        "These cells stand among numbers or labels, and are taken for empty ones. If they mean something, "
        "correct them in the file.");
  if (survey.has_decimal_comma)
    draft.set_data("decimal", "comma", "A number such as 1,5 is read as one and a half.");
  if (features.has_formatted_numbers)
    draft.set_data("formatted_numbers", "true",
                   fmt::format("Numbers may have a currency or percent sign, and {} is read as more than a "
                               "thousand. If that is wrong, change `decimal`.",
                               survey.has_decimal_comma ? "1.234" : "1,234"));
}

}  // namespace trainrun
