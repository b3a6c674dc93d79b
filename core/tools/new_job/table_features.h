#pragma once

#include "core/tools/new_job/job_draft.h"
#include "core/tools/new_job/record_survey.h"

namespace trainrun {

// The columns of a table that a model learns from, and how their cells are read.
struct TableFeatures {
  std::vector<std::string> numeric, categorical, skewed, unused;
  // Those that give the answer away.
  std::vector<std::string> copies_of_label;
  // Items of a YAML map, for the columns that have too many categories for a vocabulary.
  std::vector<std::string> hashed;
  std::set<std::string> missing;
  bool has_formatted_numbers = false;
};

// Whether a model of the table could learn from the column: it changes, and does not only name its row.
bool is_usable_feature(const ColumnSurvey& column);

TableFeatures choose_features(const RecordSurvey& survey, const DataFiles& files, const ColumnSurvey& label);
void set_features(JobDraft& draft, const RecordSurvey& survey, const TableFeatures& features);

}  // namespace trainrun
