#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>

#include "core/data/chat/record_reader.h"
#include "core/tools/new_job/column_survey.h"
#include "core/tools/new_job/data_files.h"
#include "core/tools/new_job/table_layout.h"

namespace trainrun {

// One pass over the training files, in memory that does not grow with their length.
class RecordSurvey {
 public:
  explicit RecordSurvey(const DataFiles& files);

  // In any letter case, if no name is the very same. Null if there is none.
  const ColumnSurvey* find(std::string_view name) const;

  // What the column `label` holds in `files`.
  struct Labels {
    // How often each occurs. It stops growing once there are more than a job can have classes.
    std::map<std::string, std::int64_t> counts;
    // Rows that are short or long, or have no label.
    std::int64_t bad_rows = 0;
  };
  Labels labels_in(const std::vector<std::filesystem::path>& files, const ColumnSurvey& label,
                   const std::set<std::string>& missing = {}) const;

  // What the `numeric` columns of other files hold beside plain numbers.
  struct NumberCells {
    std::set<std::string> gaps;
    bool are_formatted = false;
  };
  NumberCells number_cells_in(const std::vector<std::filesystem::path>& files,
                              const std::set<std::string>& numeric) const;
  // Those that the first incomplete table among `files` does not have.
  std::vector<std::string> columns_lacking_in(const std::vector<std::filesystem::path>& files) const;
  // The columns that are the label under other names.
  std::vector<std::string> copies_of(const ColumnSurvey& label,
                                     const std::vector<std::filesystem::path>& files) const;

  bool is_table = false;
  // Of the first file, if it is a table.
  TableLayout layout;
  bool has_decimal_comma = false;
  // Without those that have no name, or share it with another.
  std::vector<ColumnSurvey> columns;
  std::vector<std::string> repeated_names;
  std::int64_t records = 0;
  std::int64_t longest_record_bytes = 0;
  FileRecord first_record;

 private:
  // Gives each record's cells under their names. A bad row of a table has none. An empty `first` gets a
  // record of JSON as it is, with its lists.
  using VisitCells =
      std::function<void(const std::vector<std::string>& names, const std::vector<std::string>& cells)>;
  void for_each_row(const std::filesystem::path& file, const VisitCells& visit,
                    FileRecord* first = nullptr) const;
};

inline constexpr std::size_t kMostGuessedClasses = 65536;

}  // namespace trainrun
