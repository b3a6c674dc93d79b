#include "core/tools/new_job/record_survey.h"

#include <algorithm>
#include <unordered_map>

#include "core/base/error.h"
#include "core/data/formats.h"
#include "core/data/jinja/printing.h"
#include "core/data/tables/table_columns.h"
#include "core/io/csv_reader.h"
#include "core/io/unicode.h"

namespace trainrun {
namespace {

constexpr std::size_t kMostSurveyedColumns = 10'000;

std::set<std::string> lowered_names(const TableLayout& layout) {
  std::set<std::string> names;
  for (const std::string& name : layout.names) names.insert(to_lower(name));
  return names;
}

// Inputs and labels are often kept in two files, which must not be taken for two parts of one table.
void expect_same_columns(const std::vector<std::filesystem::path>& files, const TableLayout& first) {
  for (const std::filesystem::path& file : files) {
    const TableLayout own = find_table_layout(file);
    if (own.names.empty() || (own.has_header && first.has_header ? lowered_names(own) == lowered_names(first)
                                                                 : own.names.size() == first.names.size()))
      continue;
    throw InputError(
        "{}: has other columns than {}. Name only one of the two, or join them into one table that has both "
        "the features and the label.",
        file.string(), files.front().filename().string());
  }
}

}  // namespace

void RecordSurvey::for_each_row(const std::filesystem::path& file, const VisitCells& visit,
                                FileRecord* first) const {
  if (!is_table) {
    return for_each_record(file, {}, [&](const FileRecord& record) {
      if (first != nullptr && first->members.entries().empty()) *first = record;
      std::vector<std::string> names;
      std::vector<std::string> cells;
      for (const auto& [name, value] : record.members.entries()) {
        names.push_back(name.as_text());
        cells.push_back(value.is<jinja::None>() ? "" : jinja::printed(value));
      }
      visit(names, cells);
    });
  }
  const TableLayout own = find_table_layout(file);
  const std::vector<std::string>& names =
      !own.has_header && own.names.size() == layout.names.size() ? layout.names : own.names;
  const auto used = [](const std::vector<std::string>& cells) {
    return cells.rend() - std::ranges::find_if_not(cells.rbegin(), cells.rend(), &std::string::empty);
  };
  CsvReader reader(file, own.separator);
  while (const CsvRow* row = reader.next()) {
    if (row->first_line < own.first_line || row->cells == names) continue;
    const bool is_bad =
        row->has_stray_quote || std::ssize(row->cells) < used(names) || used(row->cells) > std::ssize(names);
    if (is_bad) {
      visit(names, {});
    } else {
      visit(names, row->cells);
    }
  }
}

RecordSurvey::RecordSurvey(const DataFiles& files) : is_table(files.kind == DataKind::table) {
  constexpr std::size_t kMostHashes = 4'000'000;
  const std::filesystem::path& first = files.train.front();
  if (is_table) {
    layout = find_table_layout(first);
    expect_same_columns(files.train, layout);
  }
  std::unordered_map<std::string, std::size_t> places;
  std::vector<std::string> last_names;
  std::vector<std::size_t> last_places;
  const auto take_names = [&](const std::vector<std::string>& names) {
    last_names = names;
    last_places.clear();
    for (const std::string& name : names) {
      last_places.push_back(places.emplace(name, columns.size()).first->second);
      if (last_places.back() == columns.size()) columns.push_back({.name = name});
      if (columns.size() > kMostSurveyedColumns)
        throw InputError(
            "{}: has more than the limit of {} columns or fields. Save the numbers as .npy arrays.",
            first.string(), kMostSurveyedColumns);
    }
  };
  const auto add_record = [&](const std::vector<std::string>& names, const std::vector<std::string>& cells) {
    if (cells.empty()) return;
    if (names != last_names) take_names(names);
    std::int64_t bytes = 0;
    for (std::size_t i = 0; i < std::min(names.size(), cells.size()); ++i) {
      ColumnSurvey& column = columns[last_places[i]];
      column.add(cells[i], std::min(kMostHashes / columns.size(), 2 * kMostGuessedClasses));
      bytes += std::ssize(cells[i]);
      if (is_table && records == 0) first_record.members.set(names[i], cells[i]);
    }
    longest_record_bytes = std::max(longest_record_bytes, bytes);
    ++records;
  };
  for (const std::filesystem::path& file : files.train) for_each_row(file, add_record, &first_record);
  if (records < 2)
    throw InputError("{}: has too few records to train on and to evaluate on.", name_of_files(files.train));

  for (const auto& [name, value] : first_record.members.entries())
    columns[places.at(name.as_text())].holds_lists = value.list() != nullptr || value.dict() != nullptr;
  std::erase_if(columns, [&](const ColumnSurvey& column) {
    if (column.name.empty() || std::ranges::count(layout.names, column.name) < 2) return column.name.empty();
    repeated_names.push_back(column.name);
    return true;
  });
  has_decimal_comma = is_table && uses_decimal_comma(columns, layout.separator);
  for (ColumnSurvey& column : columns) column.numbers = column.readings[has_decimal_comma ? 1 : 0];
}

const ColumnSurvey* RecordSurvey::find(std::string_view name) const {
  auto found = std::ranges::find(columns, name, &ColumnSurvey::name);
  if (found == columns.end())
    found = std::ranges::find_if(columns,
                                 [&](const ColumnSurvey& column) { return is_same_name(column.name, name); });
  return found == columns.end() ? nullptr : &*found;
}

RecordSurvey::Labels RecordSurvey::labels_in(const std::vector<std::filesystem::path>& files,
                                             const ColumnSurvey& label,
                                             const std::set<std::string>& missing) const {
  Labels labels;
  const auto add_label = [&](const std::vector<std::string>& names, const std::vector<std::string>& cells) {
    const auto place = static_cast<std::size_t>(std::ranges::find(names, label.name) - names.begin());
    if (place >= std::min(names.size(), cells.size()) || cells[place].empty() ||
        missing.contains(cells[place])) {
      ++labels.bad_rows;
    } else if (labels.counts.size() <= kMostGuessedClasses) {
      ++labels.counts[label_spelling(cells[place], has_decimal_comma)];
    }
  };
  for (const std::filesystem::path& file : files) for_each_row(file, add_label);
  return labels;
}

RecordSurvey::NumberCells RecordSurvey::number_cells_in(const std::vector<std::filesystem::path>& files,
                                                        const std::set<std::string>& numeric) const {
  NumberCells found;
  const auto add_cells = [&](const std::vector<std::string>& names, const std::vector<std::string>& cells) {
    for (std::size_t i = 0; i < std::min(names.size(), cells.size()); ++i) {
      if (cells[i].empty() || parse_number(cells[i], has_decimal_comma) || !numeric.contains(names[i]))
        continue;
      if (is_word_for_missing(cells[i])) found.gaps.insert(cells[i]);
      found.are_formatted |= parse_formatted_number(cells[i], has_decimal_comma).has_value();
    }
  };
  for (const std::filesystem::path& file : files) for_each_row(file, add_cells);
  return found;
}

std::vector<std::string> RecordSurvey::columns_lacking_in(
    const std::vector<std::filesystem::path>& files) const {
  std::vector<std::string> lacking;
  for (const std::filesystem::path& file : is_table ? files : std::vector<std::filesystem::path>()) {
    const TableLayout own = find_table_layout(file);
    if (!own.has_header && own.names.size() == layout.names.size()) continue;
    const std::set<std::string> names = lowered_names(own);
    for (const ColumnSurvey& column : columns) {
      if (!names.contains(to_lower(column.name))) lacking.push_back(column.name);
    }
    if (!lacking.empty()) break;
  }
  return lacking;
}

std::vector<std::string> RecordSurvey::copies_of(const ColumnSurvey& label,
                                                 const std::vector<std::filesystem::path>& files) const {
  constexpr std::int64_t kFewestRowsInClass = 10;
  // For each column that may be one, the label that each of its cells has come with.
  std::map<std::string, std::map<std::string, std::string>> candidates;
  for (const ColumnSurvey& column : columns) {
    if (&column != &label && column.different.size() == label.different.size()) candidates[column.name];
  }
  if (candidates.empty() || label.filled < kFewestRowsInClass * std::ssize(label.different)) return {};
  const auto compare = [&](const std::vector<std::string>& names, const std::vector<std::string>& cells) {
    const std::size_t width = candidates.empty() ? 0 : std::min(names.size(), cells.size());
    const std::size_t place = std::find(names.data(), names.data() + width, label.name) - names.data();
    for (std::size_t i = 0; place < width && !cells[place].empty() && i < width; ++i) {
      const auto column = candidates.find(names[i]);
      if (column != candidates.end() &&
          column->second.try_emplace(cells[i], cells[place]).first->second != cells[place])
        candidates.erase(column);
    }
  };
  for (const std::filesystem::path& file : files) for_each_row(file, compare);
  std::vector<std::string> copies;
  copies.reserve(candidates.size());
  for (const auto& entry : candidates) copies.push_back(entry.first);
  return copies;
}

}  // namespace trainrun
