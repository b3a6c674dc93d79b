#include "core/tools/new_job/table_layout.h"

#include <algorithm>
#include <map>
#include <span>

#include "core/base/error.h"
#include "core/data/tables/table_numbers.h"
#include "core/io/csv_reader.h"
#include "core/tools/new_job/column_survey.h"

namespace trainrun {
namespace {

// The top of a file, as one separator splits it.
struct FirstRows {
  char separator = ',';
  std::vector<CsvRow> rows;
  // The commonest number of cells above one, and how many rows have it.
  std::size_t width = 1;
  std::size_t fitting = 0;
};

FirstRows first_rows(const std::filesystem::path& file, char separator) {
  constexpr std::size_t kMostRows = 200;
  constexpr std::size_t kMostBytes = 4 << 20;
  FirstRows top{separator};
  CsvReader reader(file, separator);
  std::map<std::size_t, std::size_t> rows_of_width;
  std::size_t bytes = 0;
  for (const CsvRow* row = nullptr;
       top.rows.size() < kMostRows && bytes < kMostBytes && (row = reader.next()) != nullptr;) {
    top.rows.push_back(*row);
    for (const std::string& cell : row->cells) bytes += cell.size() + 1;
    if (row->cells.size() < 2 || row->has_stray_quote || ++rows_of_width[row->cells.size()] < top.fitting)
      continue;
    top.width = row->cells.size();
    top.fitting = rows_of_width[top.width];
  }
  return top;
}

bool is_any_number(const std::string& cell) {
  return parse_formatted_number(cell, false) || parse_formatted_number(cell, true);
}

// Columns may be named by years, and pandas numbers those that have no names.
bool counts_up(const std::vector<std::string>& cells) {
  std::vector<double> numbers;
  for (const std::string& cell : cells) {
    if (const std::optional<double> number = parse_number(cell)) numbers.push_back(*number);
  }
  const auto breaks_off = [](double left, double right) { return right != left + 1; };
  if (numbers.size() < 3 || std::ranges::adjacent_find(numbers, breaks_off) != numbers.end()) return false;
  return (numbers[0] == 0 && numbers.size() > 3) || are_years(numbers.front(), numbers.back());
}

// Lines of verse may have one comma each.
bool is_prose(const FirstRows& top) {
  const auto has_only_phrases = [](const CsvRow& row) {
    return std::ranges::all_of(row.cells,
                               [](const std::string& cell) { return cell.find(' ') != std::string::npos; });
  };
  return top.separator == ',' && 2 * std::ranges::count_if(top.rows, has_only_phrases) > std::ssize(top.rows);
}

// `rows` all have the same width. A header has words above columns of numbers, and names that do not recur.
bool starts_with_header(std::span<const CsvRow> rows) {
  const std::vector<std::string>& first = rows.front().cells;
  bool fits_the_rest = false;
  bool has_recurring_word = false;
  for (std::size_t column = 0; column < first.size(); ++column) {
    if (is_word_for_missing(first[column])) continue;
    std::size_t numbers = 0;
    std::size_t filled = 0;
    for (const CsvRow& row : rows.subspan(1)) {
      if (row.cells == first || is_word_for_missing(row.cells[column])) continue;
      ++filled;
      if (is_any_number(row.cells[column])) ++numbers;
      if (row.cells[column] != first[column]) continue;
      fits_the_rest = true;
      has_recurring_word |= !is_any_number(first[column]);
    }
    if (2 * numbers <= filled) continue;
    if (!is_any_number(first[column])) return true;
    fits_the_rest = true;
  }
  return !fits_the_rest || (counts_up(first) && !has_recurring_word);
}

}  // namespace

TableLayout find_table_layout(const std::filesystem::path& file) {
  // Commas come last, since cells have them far more often than the others.
  FirstRows top = first_rows(file, '\t');
  for (const char separator : {';', '|', ','}) {
    if (FirstRows other = first_rows(file, separator); other.fitting > top.fitting) top = std::move(other);
  }
  if (top.rows.empty()) throw InputError("{}: is empty. Name a file with data.", file.string());
  TableLayout layout{
      .separator = top.separator,
      .is_regular = top.fitting >= 5 && 10 * top.fitting >= 9 * top.rows.size() && !is_prose(top)};

  // A spreadsheet pads its title with empty cells.
  const auto filled_in = [](const CsvRow& row) {
    return row.cells.size() - std::ranges::count(row.cells, "");
  };
  std::erase_if(top.rows, [&](const CsvRow& row) { return row.cells.size() != top.width; });
  if (top.rows.empty()) return layout;
  const std::size_t fullest = filled_in(*std::ranges::max_element(top.rows, {}, filled_in));
  const std::span rows(
      std::ranges::find_if(top.rows, [&](const CsvRow& row) { return 2 * filled_in(row) > fullest; }),
      top.rows.end());
  layout.has_header = starts_with_header(rows);
  layout.first_line = layout.has_header ? rows.front().last_line + 1 : rows.front().first_line;
  layout.names = rows.front().cells;
  for (std::size_t column = 0; !layout.has_header && column < top.width; ++column)
    layout.names[column] = fmt::format("column{}", column + 1);
  return layout;
}

}  // namespace trainrun
