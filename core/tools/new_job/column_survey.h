#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <unordered_set>
#include <vector>

namespace trainrun {

// The cells of a column that are numbers, if one mark is taken for the decimal one.
struct NumberSurvey {
  std::int64_t count = 0;
  // Those that need `formatted_numbers`.
  std::int64_t formatted = 0;
  std::int64_t fractions = 0;
  double least = 0, most = 0, sum = 0, squares = 0, last = 0;

  double mean() const { return sum / static_cast<double>(count); }
  double deviation() const;
};

// What one column of a table, or one field of JSON records, holds.
struct ColumnSurvey {
  std::string name;
  // Cells that are not empty, and their words.
  std::int64_t filled = 0;
  std::int64_t words = 0;
  std::int64_t dates = 0;
  bool is_last_filled = false;
  // With a decimal point and with a decimal comma, and as the table turns out to have them.
  std::array<NumberSurvey, 2> readings;
  NumberSurvey numbers;
  // Cells such as 1.389 and 1,389, whose values the two readings disagree on, and cells such as 850.
  std::int64_t unclear_points = 0, unclear_commas = 0, unmarked = 0;
  // The first few different cells that are no numbers, each with how often it occurs.
  std::map<std::string, std::int64_t> odd_cells;
  // Hashes of the different cells among the first `compared`, which is all of them unless they are very many.
  std::unordered_set<std::size_t> different;
  std::int64_t compared = 0;
  bool holds_lists = false;

  void add(const std::string& cell, std::size_t most_different);

  bool is_numeric() const { return is_numeric_as(numbers); }
  bool is_numeric_as(const NumberSurvey& reading) const;
  bool is_free_text() const;
  bool is_nearly_unique() const;
  // Whether it has each whole number of a range once, in any order, and those are no years.
  bool counts_rows() const;
  // Whether the last row has the sum of all others.
  bool ends_in_total() const;
};

inline bool are_years(double least, double most) { return least >= 1800 && most <= 2100; }

bool uses_decimal_comma(const std::vector<ColumnSurvey>& columns, char separator);

// Whether a cell is empty, or is one of the usual ways to say so, such as NA.
bool is_word_for_missing(std::string_view cell);

}  // namespace trainrun
