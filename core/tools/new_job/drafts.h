#pragma once

#include "core/tools/new_job/data_files.h"
#include "core/tools/new_job/job_draft.h"
#include "core/tools/new_job/record_survey.h"

// Each of these fills in the job for one kind of data.
namespace trainrun {

void draft_for_arrays(JobDraft& draft, const DataFiles& files);
void draft_for_images(JobDraft& draft, const DataFiles& files);
void draft_for_running_text(JobDraft& draft, const DataFiles& files);
// Tables and JSON, which may hold numbers and categories, labelled texts, conversations or documents.
void draft_for_records(JobDraft& draft, const DataFiles& files, const JobRequest& request);
void draft_for_table(JobDraft& draft, DataFiles files, const RecordSurvey& survey, const ColumnSurvey& label);

// What a network that is trained from scratch must give.
struct Prediction {
  std::string loss = "cross_entropy";
  std::int64_t scores = 1;
  // The size of the largest label, where labels are quantities.
  double largest = 0;
};

// These add the model, the loss, the optimiser and the length of training.
void add_perceptron(JobDraft& draft, const Prediction& prediction, std::int64_t samples,
                    bool flattens = false);
void add_convolutional_network(JobDraft& draft, const Prediction& prediction, std::int64_t samples,
                               std::int64_t side);
void add_wide_and_deep(JobDraft& draft, const Prediction& prediction, std::int64_t samples);
void add_small_gpt(JobDraft& draft, std::int64_t vocabulary, std::int64_t positions, std::int64_t sequences);

}  // namespace trainrun
