#include "core/data/tables/table_numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <span>

namespace trainrun {
namespace {

using Marks = std::span<const std::string_view>;

constexpr auto kCurrencySigns =
    std::to_array<std::string_view>({"$", "€", "£", "¥", "₹", "₩", "₽", "₺", "R$"});
// Spreadsheets write spaces at which a line cannot break.
constexpr auto kSpacesInNumbers = std::to_array<std::string_view>({" ", "\u00a0", "\u202f"});
constexpr auto kMinusSigns = std::to_array<std::string_view>({"-", "\u2212"});

// These return the mark that they have removed, or nothing.
std::string_view take_leading(std::string_view& text, Marks marks) {
  for (const std::string_view mark : marks) {
    if (!text.starts_with(mark)) continue;
    text.remove_prefix(mark.size());
    return mark;
  }
  return {};
}

std::string_view take_trailing(std::string_view& text, Marks marks) {
  for (const std::string_view mark : marks) {
    if (!text.ends_with(mark)) continue;
    text.remove_suffix(mark.size());
    return mark;
  }
  return {};
}

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

// The last group has three digits. Those before it may have two, as in India.
std::optional<std::string> without_thousands_marks(std::string_view text, bool decimal_comma) {
  const auto marks =
      std::to_array<std::string_view>({decimal_comma ? "." : ",", "'", "\u2019", kSpacesInNumbers[0],
                                       kSpacesInNumbers[1], kSpacesInNumbers[2]});
  std::string digits(take_digits(text));
  const std::string_view mark = take_leading(text, marks);
  if (mark.empty()) return digits.append(text);
  if (digits.empty() || digits.size() > 3 || digits[0] == '0') return std::nullopt;
  while (true) {
    const std::string_view group = take_digits(text);
    const bool is_last = take_leading(text, {&mark, 1}).empty();
    if (group.size() != 3 && (is_last || group.size() != 2)) return std::nullopt;
    digits += group;
    if (is_last) return digits.append(text);
  }
}

}  // namespace

std::optional<double> parse_number(std::string_view cell, bool decimal_comma) {
  if (decimal_comma) {
    if (cell.find('.') != std::string_view::npos) return std::nullopt;
    std::string with_point(cell);
    std::ranges::replace(with_point, ',', '.');
    return parse_number(with_point);
  }
  if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
  const bool fits = std::abs(value) <= std::numeric_limits<float>::max();
  return error == std::errc() && end == cell.data() + cell.size() && fits ? std::optional(value)
                                                                          : std::nullopt;
}

std::optional<double> parse_formatted_number(std::string_view cell, bool decimal_comma) {
  if (const std::optional<double> plain = parse_number(cell, decimal_comma)) return plain;
  bool is_negative = cell.starts_with('(') && cell.ends_with(')');
  if (is_negative) cell = cell.substr(1, cell.size() - 2);
  is_negative = is_negative || !take_leading(cell, kMinusSigns).empty();
  const bool is_percentage = cell.ends_with('%');
  if (is_percentage) {
    cell.remove_suffix(1);
  } else if (take_leading(cell, kCurrencySigns).empty()) {
    take_trailing(cell, kCurrencySigns);
  }
  take_leading(cell, kSpacesInNumbers);
  take_trailing(cell, kSpacesInNumbers);
  is_negative = is_negative || !take_leading(cell, kMinusSigns).empty();
  if (cell.starts_with('-')) return std::nullopt;
  const std::optional<std::string> digits = without_thousands_marks(cell, decimal_comma);
  const std::optional<double> value = digits ? parse_number(*digits, decimal_comma) : std::nullopt;
  if (!value) return std::nullopt;
  return (is_negative ? -*value : *value) / (is_percentage ? 100 : 1);
}

std::string label_spelling(std::string_view cell, bool decimal_comma) {
  const std::size_t point = cell.find(decimal_comma ? ',' : '.');
  const bool has_zero_fraction = point != std::string_view::npos && point > 0 && point + 1 < cell.size() &&
                                 cell.find_first_not_of('0', point + 1) == std::string_view::npos;
  return std::string(has_zero_fraction && parse_number(cell, decimal_comma) ? cell.substr(0, point) : cell);
}

}  // namespace trainrun
