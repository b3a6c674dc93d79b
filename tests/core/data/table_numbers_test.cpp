#include "core/data/tables/table_numbers.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <array>
#include <random>

namespace trainrun {
namespace {

TEST(FormattedNumber, IsReadAsASpreadsheetShowsIt) {
  for (const auto& [cell, value] :
       std::initializer_list<std::pair<const char*, double>>{{"1e3", 1000},
                                                             {"$1,234.50", 1234.5},
                                                             {"-$5", -5},
                                                             {"$-5", -5},
                                                             {"($1,200)", -1200},
                                                             {"12.5%", 0.125},
                                                             {"\u221225 %", -0.25},
                                                             {"12,34,567", 1234567},
                                                             {"1'000'000", 1e6},
                                                             {"£ .5", 0.5},
                                                             {"1 234", 1234}})
    EXPECT_EQ(parse_formatted_number(cell, false), value) << cell;
  EXPECT_EQ(parse_formatted_number("1.234,5\u00a0€", true), 1234.5);
  EXPECT_EQ(parse_formatted_number("1,234", true), 1.234);
}

TEST(FormattedNumber, IsNothingThatCouldMeanSomethingElse) {
  for (const char* cell : {"",      "$",        "%",    "()",     "-",         "1,5",     "1,23", "1,2345",
                           "0,123", "1234,567", ",123", "1,234,", "1,234 567", "1.234,5", "--5",  "(-5)",
                           "-$-5",  "$5%",      "$5€",  "5 km",   "$nan",      "$1e39"})
    EXPECT_EQ(parse_formatted_number(cell, false), std::nullopt) << cell;
  for (const char* cell : {"17.3.2024", "192.168.1.1", "1.5", "1,234.5"})
    EXPECT_EQ(parse_formatted_number(cell, true), std::nullopt) << cell;
}

TEST(FormattedNumber, HasTheValueOfItsDigitsWhateverTheMarks) {
  std::mt19937_64 random(3);
  for (int trial = 0; trial < 500; ++trial) {
    const std::string digits = std::to_string(random() >> (10 + random() % 54));
    const bool decimal_comma = trial % 2 == 0;
    const char* mark = std::array{decimal_comma ? "." : ",", " ", "\u202f", "'"}[random() % 4];
    std::string grouped = digits;
    for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) grouped.insert(at, mark);
    const std::string cell = fmt::format("-{}{}25 €", grouped, decimal_comma ? ',' : '.');
    EXPECT_EQ(parse_formatted_number(cell, decimal_comma), -std::stod(digits + ".25")) << cell;
  }
}

}  // namespace
}  // namespace trainrun
