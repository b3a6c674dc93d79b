#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace trainrun {

// A finite number that fills the cell.
std::optional<double> parse_number(std::string_view cell, bool decimal_comma = false);
// The same, or one as a spreadsheet shows it: $1,234.50, 1.234,5 €, (12) for -12, or 45% for 0.45.
std::optional<double> parse_formatted_number(std::string_view cell, bool decimal_comma);
// Whole numbers are spelt one way, so that 1.0 is the label 1.
std::string label_spelling(std::string_view cell, bool decimal_comma = false);

}  // namespace trainrun
