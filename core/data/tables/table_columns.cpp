#include "core/data/tables/table_columns.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "core/base/error.h"
#include "core/config/suggest.h"
#include "core/data/stored_runs.h"
#include "core/io/csv_reader.h"
#include "core/io/unicode.h"

namespace trainrun {
namespace {

// As CsvReader gives a cell.
std::string cell_text(const Config& value) {
  const std::string text = value.text();
  if (valid_utf8_length(text) != text.size()) value.fail("is not UTF-8 text. Save the job file as UTF-8.");
  return to_nfc(without_trailing_space(without_leading_space(text)));
}

std::vector<std::string> read_names(const Config& list) {
  const std::vector<Config> items = list.items();
  if (items.size() > kMaxTableColumns)
    list.fail(fmt::format("may name {} columns at most.", kMaxTableColumns));
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const Config& item : items) {
    names.push_back(cell_text(item));
    if (!seen.insert(names.back()).second) item.fail("names a column twice. Keep one of the two.");
  }
  return names;
}

// Finds the columns of one of the job's lists by name.
class ColumnIndex {
 public:
  template <typename Column>
  ColumnIndex(const std::vector<Column>& columns, std::string_view list) : list_(list) {
    for (const Column& column : columns) {
      indexes_.emplace(column.name, names_.size());
      names_.push_back(column.name);
    }
  }

  // `place` is where the job has the name.
  std::size_t find(const std::string& name, const Config& place) const {
    if (const auto found = indexes_.find(name); found != indexes_.end()) return found->second;
    place.fail(fmt::format("names '{}', which 'data.{}' does not list. {}", name, list_,
                           names_.empty() ? "Add it there." : suggest(name, names_)));
  }

 private:
  std::string_view list_;
  Config::Names names_;
  std::unordered_map<std::string_view, std::size_t> indexes_;
};

void read_buckets(const Config& buckets, std::vector<TableColumns::Categorical>& columns) {
  if (buckets.is_map()) {
    const ColumnIndex index(columns, "categorical");
    for (const std::string& name : buckets.keys()) {
      const Config count = buckets[name];
      columns[index.find(to_nfc(name), count)].buckets = count.integer(kSize);
    }
  } else if (buckets.present()) {
    for (auto& column : columns) column.buckets = buckets.integer(kSize);
  }
}

void read_log1p(const Config& log1p, std::vector<TableColumns::Numeric>& columns) {
  if (log1p.is_list()) {
    const ColumnIndex index(columns, "numeric");
    for (const Config& item : log1p.items()) columns[index.find(cell_text(item), item)].log1p = true;
  } else if (log1p.flag_or(false)) {
    for (auto& column : columns) column.log1p = true;
  }
}

}  // namespace

TableColumns::TableColumns(const Config& section, Field::Kind labels) {
  if (labels == Field::Kind::next_token)
    section["format"].fail(
        "does not suit a language model. Use text, jsonl or chat. To classify texts, set 'model.task' to "
        "classification.");
  if (!section["label"].present()) section["label"].fail("is missing. Name the column to predict.");
  label = cell_text(section["label"]);
  all_names = read_names(section["columns"]);
  if (follows_first_revision(section)) cells_per_number = 1;
  decimal_comma = section["decimal"].choice_or("point", {"point", "comma"}) == "comma";
  // Left absent, it is no part of what a checkpoint compares.
  const Config formatted = section["formatted_numbers"];
  has_formatted_numbers = formatted.present() && formatted.flag_or(false);
  max_bad_rows = section["max_bad_rows"].integer_or(0, {0, 1e6});
  for (const Config& item : section["missing"].items()) missing.insert(cell_text(item));
  for (const Config& item : section["positive"].items()) positive.push_back(label_spelling(cell_text(item)));

  if (labels == Field::Kind::real) {
    if (!positive.empty())
      section["positive"].fail("does not apply to a loss on numbers, such as mse. Remove one of the two.");
    label_kind = LabelKind::number;
  } else if (labels == Field::Kind::binary && positive.empty()) {
    label_kind = LabelKind::probability;
  }
}

void TableColumns::read_features(const Config& section) {
  const auto feature_names = [&](const char* key) {
    std::vector<std::string> names = read_names(section[key]);
    if (std::ranges::count(names, label) > 0)
      section[key].fail(
          fmt::format("lists the label '{}', which would give the answer away. Remove it.", label));
    return names;
  };
  for (std::string& name : feature_names("categorical")) categorical.push_back({std::move(name)});
  for (std::string& name : feature_names("numeric")) numeric.push_back({std::move(name)});
  if (categorical.empty() && numeric.empty())
    section["numeric"].fail("and 'data.categorical' name no column. List those to learn from.");
  read_buckets(section["hash_buckets"], categorical);
  read_log1p(section["log1p"], numeric);

  const ColumnIndex crossable(categorical, "categorical");
  for (const Config& cross : section["crosses"].items()) {
    if (cross.items().size() < 2)
      cross.fail("must list two or more columns, as in crosses: [[job, education]].");
    crosses.emplace_back();
    for (const Config& item : cross.items()) crosses.back().push_back(crossable.find(cell_text(item), item));
  }
  if (!crosses.empty()) cross_buckets = section["cross_buckets"].integer_or(10000, kSize);

  std::set<std::string> listed;
  for (const std::string& name : all_names) listed.insert(to_lower(name));
  for (const std::string& name : all_names.empty() ? all_names : wanted()) {
    if (!listed.contains(to_lower(name))) {
      section["columns"].fail(
          fmt::format("has no column '{}'. {}", name, suggest(name, {all_names.begin(), all_names.end()})));
    }
  }
}

std::vector<std::string> TableColumns::wanted() const {
  std::vector<std::string> names;
  names.reserve(categorical.size() + numeric.size() + 1);
  for (const Categorical& column : categorical) names.push_back(column.name);
  for (const Numeric& column : numeric) names.push_back(column.name);
  if (label_kind != LabelKind::absent) names.push_back(label);
  return names;
}

std::size_t TableColumns::row_width() const {
  return categorical.size() + numeric.size() * cells_per_number + (label_kind == LabelKind::absent ? 0 : 1);
}

bool TableColumns::is_missing(std::string_view cell) const { return cell.empty() || missing.contains(cell); }

std::optional<double> TableColumns::number_in(std::string_view cell) const {
  return (has_formatted_numbers ? parse_formatted_number : parse_number)(cell, decimal_comma);
}

std::string TableColumns::recipe() const {
  std::string text = fmt::format("{} {} {} {} ", static_cast<int>(label_kind), decimal_comma, max_bad_rows,
                                 cells_per_number);
  if (has_formatted_numbers) text += "formatted ";
  for (const Categorical& column : categorical) text += column.buckets > 0 ? 'h' : 'v';
  for (const Numeric& column : numeric) text += column.log1p ? 'l' : 'n';
  for (const std::vector<std::string>& list : std::initializer_list<std::vector<std::string>>{
           wanted(), {label}, all_names, {missing.begin(), missing.end()}}) {
    text += '\n';
    for (const std::string& entry : list) text += entry + '\0';
  }
  return text;
}

bool is_same_name(std::string_view a, std::string_view b) { return a == b || to_lower(a) == to_lower(b); }

std::string quoted_cell(std::string_view cell) {
  constexpr std::size_t kLongest = 60;
  std::string shown(cell.substr(0, valid_utf8_length(cell.substr(0, kLongest))));
  std::ranges::replace_if(
      shown, [](unsigned char c) { return c < ' '; }, ' ');
  return fmt::format("'{}{}'", shown, shown.size() < cell.size() ? "..." : "");
}

}  // namespace trainrun
