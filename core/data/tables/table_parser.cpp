#include "core/data/tables/table_parser.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <unordered_map>

#include "core/base/error.h"
#include "core/base/hash.h"
#include "core/data/tables/table_header.h"
#include "core/io/csv_reader.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;
using LabelKind = TableColumns::LabelKind;

constexpr std::size_t kMaxCategories = 1 << 22;
constexpr std::size_t kMaxLabels = 1 << 16;
constexpr std::size_t kMaxNameBytes = 256 << 20;

// What makes a row a bad one.
struct Fault {
  std::size_t position = 0;
  std::string text;
};

class TableParser {
 public:
  TableParser(const TableColumns& columns, const LabelCheck& check_label, AtomicFile& target)
      : columns_(columns),
        check_label_(check_label),
        target_(target),
        indexes_(columns.categorical.size()),
        cells_(columns.row_width()) {
    notes_.categories.resize(columns.categorical.size());
  }

  void parse(const fs::path& path) {
    path_ = path;
    header_ = find_header(path, columns_);
    const auto last_named =
        std::ranges::find_if_not(header_.names.rbegin(), header_.names.rend(), &std::string::empty);
    least_width_ = header_.names.rend() - last_named;
    empty_columns_.resize(header_.positions.size());
    std::iota(empty_columns_.begin(), empty_columns_.end(), 0);
    CsvReader reader(path, header_.separator);
    while ((row_ = reader.next()) != nullptr) {
      if (row_->first_line < header_.first_line) {
        notes_.warnings.push_back(
            fmt::format("{}:{}: took this line for a title.", path.string(), row_->first_line));
      } else if (!is_header()) {
        take_row();
      }
    }
    for (const std::size_t column : empty_columns_) {
      notes_.warnings.push_back(fmt::format("{}: the column '{}' has no value in any row.", path.string(),
                                            header_.names[header_.positions[column]]));
    }
  }

  TableNotes finish() { return std::move(notes_); }

 private:
  const std::string& cell(std::size_t column) const { return row_->cells[header_.positions[column]]; }

  // Files that were joined end to end repeat it.
  bool is_header() const {
    return row_->cells.size() >= least_width_ &&
           std::ranges::all_of(header_.positions, [&](std::size_t position) {
             return is_same_name(row_->cells[position], header_.names[position]);
           });
  }

  std::string place(std::size_t position) const {
    const bool is_named = position < header_.names.size() && !header_.names[position].empty();
    return fmt::format("{}:{}: column {}{}", path_.string(), row_->first_line, position + 1,
                       is_named ? fmt::format(" ({})", quoted_cell(header_.names[position])) : "");
  }

  void take_row() {
    std::optional<Fault> fault = check_shape();
    if (!fault) fault = read_numbers();
    if (!fault && columns_.label_kind != LabelKind::absent) fault = read_label();
    if (fault) return reject(*fault);
    read_categories();
    std::erase_if(empty_columns_, [&](std::size_t column) { return !columns_.is_missing(cell(column)); });
    target_.append(bytes_of(cells_.data(), cells_.size()));
  }

  void reject(const Fault& fault) {
    const std::string message = fmt::format("{}: {}", place(fault.position), fault.text);
    // Such a quote may have swallowed good rows.
    const bool spans_lines = row_->has_stray_quote && row_->last_line > row_->first_line;
    if (spans_lines || columns_.label_kind == LabelKind::absent) throw InputError("{}", message);
    if (columns_.max_bad_rows == 0)
      throw InputError("{} To leave out such rows, set 'data.max_bad_rows'.", message);
    if (std::ssize(notes_.bad_rows) == columns_.max_bad_rows) {
      throw InputError("{} That is one bad row more than the {} of 'data.max_bad_rows'. The first was {}",
                       message, columns_.max_bad_rows, notes_.bad_rows.front());
    }
    notes_.bad_rows.push_back(message);
  }

  std::optional<Fault> check_shape() const {
    const std::vector<std::string>& cells = row_->cells;
    if (row_->has_stray_quote) {
      return Fault{cells.size(),
                   "a quotation mark is not closed, or is followed by more text. Within a quoted cell, write "
                   "it twice."};
    }
    if (cells.size() < least_width_) {
      return Fault{cells.size(),
                   fmt::format("the row is short: it has {} of {} cells.", cells.size(), least_width_)};
    }
    for (std::size_t position = header_.names.size(); position < cells.size(); ++position) {
      if (cells[position].empty()) continue;
      return Fault{position,
                   fmt::format("the row is long: it has {} cells for {} columns. Put a cell that holds the "
                               "separator in quotation marks.",
                               cells.size(), least_width_)};
    }
    return std::nullopt;
  }

  Fault not_a_number(std::size_t column, std::string_view advice) const {
    const bool is_formatted = parse_formatted_number(cell(column), columns_.decimal_comma).has_value();
    if (parse_number(cell(column), !columns_.decimal_comma)) {
      advice = columns_.decimal_comma
                   ? "With 'data.decimal: comma', a number has no point."
                   : "If the comma is a decimal mark, set 'data.decimal: comma'; else remove it.";
    }
    return {header_.positions[column],
            fmt::format("{} is not a number. {}{}", quoted_cell(cell(column)), advice,
                        is_formatted ? " To read thousands marks, currency signs and percentages, set "
                                       "'data.formatted_numbers: true'."
                                     : "")};
  }

  std::optional<Fault> read_numbers() {
    std::size_t column = columns_.categorical.size();
    TableCell* target = cells_.data() + column;
    for (const TableColumns::Numeric& numeric : columns_.numeric) {
      const std::optional<double> value = columns_.is_missing(cell(column))
                                              ? std::numeric_limits<double>::quiet_NaN()
                                              : columns_.number_in(cell(column));
      if (!value)
        return not_a_number(column, "Correct it, or if it stands for no value, list it in 'data.missing'.");
      const double stored = numeric.log1p ? std::copysign(std::log1p(std::abs(*value)), *value) : *value;
      if (columns_.cells_per_number == 1) {
        *target = std::bit_cast<TableCell>(static_cast<float>(stored));
      } else {
        std::memcpy(target, &stored, sizeof stored);
      }
      target += columns_.cells_per_number;
      ++column;
    }
    return std::nullopt;
  }

  std::optional<Fault> read_label() {
    const std::size_t column = header_.positions.size() - 1;
    const std::size_t position = header_.positions[column];
    if (columns_.is_missing(cell(column))) return Fault{position, "the row has no label."};
    if (columns_.label_kind == LabelKind::name) return read_label_name(column);

    const std::optional<double> value = columns_.number_in(cell(column));
    if (columns_.label_kind == LabelKind::probability && !(value && *value >= 0 && *value <= 1)) {
      return Fault{position,
                   fmt::format("the label {} is not a number from 0 to 1. Name the label of the positive "
                               "class in 'data.positive'.",
                               quoted_cell(cell(column)))};
    }
    if (!value) return not_a_number(column, "For classes, use the loss cross_entropy.");
    cells_.back() = std::bit_cast<TableCell>(static_cast<float>(*value));
    return std::nullopt;
  }

  std::optional<Fault> read_label_name(std::size_t column) {
    const std::size_t position = header_.positions[column];
    const std::string name = label_spelling(cell(column), columns_.decimal_comma);
    if (!label_indexes_.contains(name)) {
      if (std::string problem = check_label_(name); !problem.empty())
        return Fault{position, std::move(problem)};
      if (notes_.labels.size() == kMaxLabels) {
        throw InputError(
            "{}: there are more than the limit of {} labels. To predict a number, use the loss mse.",
            place(position), kMaxLabels);
      }
      notes_.label_places.push_back(place(position));
    }
    cells_.back() = index_of(name, label_indexes_, notes_.labels, position);
    return std::nullopt;
  }

  void read_categories() {
    static const std::string kNoValue;
    for (std::size_t column = 0; column < columns_.categorical.size(); ++column) {
      const std::string& name = columns_.is_missing(cell(column)) ? kNoValue : cell(column);
      cells_[column] =
          columns_.categorical[column].buckets > 0
              ? static_cast<TableCell>(hash_bytes(name))
              : index_of(name, indexes_[column], notes_.categories[column], header_.positions[column]);
    }
  }

  TableCell index_of(const std::string& name, std::unordered_map<std::string, TableCell>& indexes,
                     std::vector<std::string>& names, std::size_t position) {
    const auto [entry, is_new] = indexes.try_emplace(name, names.size());
    if (!is_new) return entry->second;
    names.push_back(name);
    if (++name_count_ > kMaxCategories || (name_bytes_ += name.size()) > kMaxNameBytes) {
      throw InputError(
          "{}: the vocabularies pass their limit of {} categories or {} MiB. Set 'data.hash_buckets'.",
          place(position), kMaxCategories, kMaxNameBytes >> 20);
    }
    return entry->second;
  }

  const TableColumns& columns_;
  const LabelCheck& check_label_;
  AtomicFile& target_;
  TableNotes notes_;
  std::vector<std::unordered_map<std::string, TableCell>> indexes_;
  std::unordered_map<std::string, TableCell> label_indexes_;
  std::size_t name_count_ = 0;
  std::size_t name_bytes_ = 0;

  fs::path path_;
  TableHeader header_;
  std::size_t least_width_ = 0;
  std::vector<std::size_t> empty_columns_;
  const CsvRow* row_ = nullptr;
  std::vector<TableCell> cells_;
};

}  // namespace

TableNotes parse_table(const std::vector<fs::path>& files, const TableColumns& columns,
                       const LabelCheck& check_label, AtomicFile& target) {
  TableParser parser(columns, check_label, target);
  for (const fs::path& file : files) parser.parse(file);
  return parser.finish();
}

}  // namespace trainrun
