#include "core/tools/new_job/new_job.h"

#include "core/base/error.h"
#include "core/tools/new_job/drafts.h"

namespace trainrun {

GuessedJob guess_job(const JobRequest& request) {
  const DataFiles files = find_data_files(request.data);
  JobDraft draft(request);
  if (files.kind == DataKind::table || files.kind == DataKind::json) {
    draft_for_records(draft, files, request);
  } else if (!request.label.empty() || !request.ignored.empty()) {
    throw InputError("{}: has no columns or fields, so {} has nothing to name. Leave it out.",
                     request.data.string(), request.label.empty() ? "--ignore" : "--label");
  } else if (files.kind == DataKind::images) {
    draft_for_images(draft, files);
  } else if (files.kind == DataKind::text) {
    draft_for_running_text(draft, files);
  } else {
    draft_for_arrays(draft, files);
  }
  return draft.finish();
}

}  // namespace trainrun
