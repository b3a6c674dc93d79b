#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/data/dataset.h"
#include "core/data/tables/table_numbers.h"

namespace trainrun {

// What the job says about the columns of a table.
struct TableColumns {
  struct Categorical {
    std::string name;
    std::int64_t buckets = 0;  // 0 for a vocabulary
  };
  struct Numeric {
    std::string name;
    bool log1p = false;
  };
  enum class LabelKind : std::uint8_t { absent, name, number, probability };

  // Reads all but the features, so that a header can be looked for.
  TableColumns(const Config& section, Field::Kind labels);
  void read_features(const Config& section);

  // The features, and then the label unless it is absent.
  std::vector<std::string> wanted() const;
  // The cells of a parsed row.
  std::size_t row_width() const;
  bool is_missing(std::string_view cell) const;
  std::optional<double> number_in(std::string_view cell) const;
  // Everything on which the parsed cells depend.
  std::string recipe() const;

  std::string label;
  LabelKind label_kind = LabelKind::name;
  std::vector<std::string> positive;
  std::vector<Categorical> categorical;
  std::vector<Numeric> numeric;
  // Each holds indexes into `categorical`.
  std::vector<std::vector<std::size_t>> crosses;
  std::int64_t cross_buckets = 0;

  // Those of a file that has no header.
  std::vector<std::string> all_names;
  std::set<std::string, std::less<>> missing;
  bool decimal_comma = false;
  bool has_formatted_numbers = false;
  std::int64_t max_bad_rows = 0;
  // A number takes two cells as a double, which keeps the digits of a timestamp, or one as a float.
  std::size_t cells_per_number = 2;
};

// Column names are the same in any letter case.
bool is_same_name(std::string_view a, std::string_view b);

// A cell as messages show it.
std::string quoted_cell(std::string_view cell);

}  // namespace trainrun
