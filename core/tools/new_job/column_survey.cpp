#include "core/tools/new_job/column_survey.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <set>
#include <utility>

#include "core/data/tables/table_numbers.h"

namespace trainrun {
namespace {

// A word has a letter, so a date or a phone number is none.
std::int64_t words_in(std::string_view cell) {
  std::int64_t words = 0;
  bool is_counted = false;
  for (const unsigned char byte : cell) {
    if (byte == ' ') is_counted = false;
    if ((std::isalpha(byte) != 0 || byte >= 0x80) && !std::exchange(is_counted, true)) ++words;
  }
  // Scripts without spaces have about one word in six bytes.
  return words + std::ranges::count_if(cell, [](unsigned char byte) { return byte >= 0xE0; }) / 2;
}

// As 2024-03-17, 17.3.24 and 3/17/2024 3:04 PM do.
bool starts_as_date(std::string_view cell) {
  const std::string_view day = cell.substr(0, cell.find_first_of(" T"));
  return day.size() >= 6 && day.size() <= 10 && std::ranges::any_of(std::string_view("-/."), [&](char mark) {
           const auto is_digit = [](unsigned char letter) { return std::isdigit(letter) != 0; };
           return std::ranges::count(day, mark) == 2 &&
                  std::ranges::count_if(day, is_digit) == std::ssize(day) - 2;
         });
}

void add_number(NumberSurvey& numbers, double value, bool is_formatted) {
  const bool is_first = numbers.count++ == 0;
  numbers.formatted += is_formatted ? 1 : 0;
  numbers.fractions += value != std::trunc(value) ? 1 : 0;
  numbers.least = is_first ? value : std::min(numbers.least, value);
  numbers.most = is_first ? value : std::max(numbers.most, value);
  numbers.sum += value;
  numbers.squares += value * value;
  numbers.last = value;
}

}  // namespace

double NumberSurvey::deviation() const {
  return std::sqrt(std::max(squares / static_cast<double>(count) - mean() * mean(), 0.0));
}

void ColumnSurvey::add(const std::string& cell, std::size_t most_different) {
  constexpr std::size_t kMostOddCells = 8;
  constexpr std::size_t kLongestOddCell = 20;
  is_last_filled = !cell.empty();
  if (cell.empty()) return;
  ++filled;
  if (different.size() < most_different) {
    different.insert(std::hash<std::string>()(cell));
    ++compared;
  }
  std::array<std::optional<double>, 2> values;
  for (const bool decimal_comma : {false, true}) {
    const std::optional<double> plain = parse_number(cell, decimal_comma);
    const std::optional<double> value = plain ? plain : parse_formatted_number(cell, decimal_comma);
    if (value) add_number(readings[decimal_comma ? 1 : 0], *value, !plain);
    values[decimal_comma ? 1 : 0] = value;
  }
  if (values[0] && values[0] == values[1]) {
    unmarked += values[0] != 0 ? 1 : 0;
  } else if (values[0] && values[1]) {
    ++(cell.find(',') != std::string::npos ? unclear_commas : unclear_points);
  } else if (!values[0] && !values[1]) {
    words += words_in(cell);
    dates += starts_as_date(cell) ? 1 : 0;
    if (cell.size() <= kLongestOddCell && (odd_cells.size() < kMostOddCells || odd_cells.contains(cell)))
      ++odd_cells[cell];
  }
}

// Beside the numbers, it may have the usual words for a gap, and a few other words in a few of its cells.
bool ColumnSurvey::is_numeric_as(const NumberSurvey& reading) const {
  std::int64_t gaps = 0;
  std::int64_t others = 0;
  for (const auto& [cell, times] : odd_cells) (is_word_for_missing(cell) ? gaps : others) += times;
  return reading.count > 0 && reading.count + gaps + others == filled && 20 * others <= reading.count;
}

bool ColumnSurvey::is_free_text() const {
  return !holds_lists && filled > 0 && words >= 3 * filled && 2 * std::ssize(different) > compared;
}

bool ColumnSurvey::is_nearly_unique() const {
  return compared >= 10 && 10 * std::ssize(different) > 9 * compared;
}

bool ColumnSurvey::counts_rows() const {
  return !are_years(numbers.least, numbers.most) && is_nearly_unique() && std::ssize(different) == compared &&
         numbers.count == filled && numbers.fractions == 0 &&
         numbers.most - numbers.least < 1.1 * static_cast<double>(filled);
}

bool ColumnSurvey::ends_in_total() const {
  return is_last_filled && is_numeric() && different.size() >= 10 && numbers.least >= 0 &&
         std::abs(numbers.sum - 2 * numbers.last) < 1e-4 * numbers.last;
}

// Cells such as 1,5 or 1,234.5 settle it. Without any, the separator tells the country's habit, and a column
// that mixes 850 with 1.389 has thousands, since some of so many fractions would have fewer digits.
bool uses_decimal_comma(const std::vector<ColumnSurvey>& columns, char separator) {
  std::int64_t proof = 0;
  std::int64_t points = 0, commas = 0;
  bool has_thousands = false;
  for (const ColumnSurvey& column : columns) {
    if (!column.is_numeric_as(column.readings[0]) && !column.is_numeric_as(column.readings[1])) continue;
    proof += column.readings[1].count - column.readings[0].count;
    points += column.unclear_points;
    commas += column.unclear_commas;
    has_thousands |=
        column.unmarked > 0 && (separator == ';' ? column.unclear_points : column.unclear_commas) >= 10;
  }
  // Elsewhere, "1,5" is likelier to be a list than 2.500 is to be thousands.
  if (proof != 0) return proof > 0 && (separator == ';' || points == 0);
  if (has_thousands) return separator == ';';
  return separator != ',' && commas > points;
}

bool is_word_for_missing(std::string_view cell) {
  static const std::set<std::string_view> kWords{"",     "?",   "-",   "NA",   "N/A",  "n/a",
                                                 "#N/A", "NaN", "nan", "NULL", "null", "None"};
  return kWords.contains(cell);
}

}  // namespace trainrun
