#include "core/data/table_encoding.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/base/error.h"
#include "core/io/json.h"
#include "core/job/suggest.h"
#include "core/text/unicode.h"

namespace trainrun {
namespace {

using nlohmann::json;
using Names = std::vector<std::string>;

// Welford's running mean and variance.
struct Moments {
  double count = 0;
  double mean = 0;
  double squares = 0;

  void add(double value) {
    const double step = value - mean;
    mean += step / ++count;
    squares += step * (value - mean);
  }
  TableEncoding::Scale scale() const { return {mean, squares > 0 ? std::sqrt(squares / count) : 1}; }
};

// Numbers by their values, so that class 10 follows class 9; text by its bytes.
void sort_labels(Names& labels) {
  std::ranges::sort(labels);
  if (!std::ranges::all_of(labels, [](const std::string& label) { return parse_number(label).has_value(); }))
    return;
  std::ranges::stable_sort(labels, {}, [](const std::string& label) { return *parse_number(label); });
}

json treatment_of(const TableColumns::Categorical& column) {
  return {{"name", column.name}, {"hash_buckets", column.buckets}};
}

json treatment_of(const TableColumns::Numeric& column) {
  return {{"name", column.name}, {"log1p", column.log1p}};
}

template <typename Column>
const json& entries_for(const std::vector<Column>& columns, const json& entries, const std::string& source) {
  for (std::size_t i = 0; i < std::max(columns.size(), entries.size()); ++i) {
    const json wanted = i < columns.size() ? treatment_of(columns[i]) : json("no further column");
    json saved = i < entries.size() ? entries.at(i) : json("no further column");
    for (const char* learnt : {"categories", "mean", "std"}) {
      if (saved.is_object()) saved.erase(learnt);
    }
    if (saved == wanted) continue;
    throw InputError(
        "{}: it has {} where the job has {}. Give the job the columns that this model was trained on.",
        source, excerpt(saved), excerpt(wanted));
  }
  return entries;
}

// Without letter case or a final full stop.
std::string bare_spelling(std::string_view label) {
  return to_lower(label.substr(0, label.size() - (label.ends_with('.') ? 1 : 0)));
}

const std::string* find_respelling(const Names& names, std::string_view label) {
  const auto found = std::ranges::find(names, bare_spelling(label), bare_spelling);
  return found == names.end() ? nullptr : &*found;
}

}  // namespace

TableEncoding TableEncoding::learn(const TableFile& table, std::int64_t rows, const TableColumns& columns) {
  // Names are numbered as they appear, so those of the first rows are the first of each list.
  std::vector<std::size_t> name_counts(columns.wanted().size());
  std::vector<Moments> moments(columns.numeric.size());
  const std::size_t first_numeric = columns.categorical.size();
  for (std::int64_t index = 0; index < rows; ++index) {
    const std::span<const TableCell> row = table.row(index);
    for (std::size_t i = 0; i < row.size(); ++i)
      name_counts[i] = std::max(name_counts[i], row[i] + std::size_t{1});
    for (std::size_t i = 0; i < moments.size(); ++i) {
      if (const auto value = std::bit_cast<float>(row[first_numeric + i]); !std::isnan(value))
        moments[i].add(value);
    }
  }
  TableNotes notes = table.notes();
  TableEncoding encoding{.categories = std::move(notes.categories), .labels = std::move(notes.labels)};
  for (std::size_t i = 0; i < first_numeric; ++i) {
    Names& names = encoding.categories[i];
    names.resize(std::min(names.size(), name_counts[i]));
    std::ranges::sort(names);
  }
  encoding.labels.resize(std::min(encoding.labels.size(), name_counts.back()));
  sort_labels(encoding.labels);
  for (const Moments& column : moments) encoding.scales.push_back(column.scale());
  return encoding;
}

std::string TableEncoding::to_json(const TableColumns& columns) const {
  json all{{"labels", labels}, {"categorical", json::array()}, {"numeric", json::array()}};
  for (std::size_t i = 0; i < categories.size(); ++i) {
    all["categorical"].emplace_back(treatment_of(columns.categorical[i]))["categories"] = categories[i];
  }
  for (std::size_t i = 0; i < scales.size(); ++i) {
    json& entry = all["numeric"].emplace_back(treatment_of(columns.numeric[i]));
    entry["mean"] = scales[i].mean;
    entry["std"] = scales[i].deviation;
  }
  return all.dump(1) + '\n';
}

TableEncoding TableEncoding::from_json(std::string_view text, const TableColumns& columns,
                                       const std::string& source) {
  const json all = parse_json(text, source);
  TableEncoding encoding;
  try {
    all.at("labels").get_to(encoding.labels);
    for (const json& entry : entries_for(columns.categorical, all.at("categorical"), source))
      entry.at("categories").get_to(encoding.categories.emplace_back());
    for (const json& entry : entries_for(columns.numeric, all.at("numeric"), source))
      encoding.scales.push_back({entry.at("mean").get<double>(), entry.at("std").get<double>()});
  } catch (const json::exception& error) {
    throw InputError("{}: is not a columns.json that trainrun wrote: {}.", source, error.what());
  }
  if (!std::ranges::all_of(encoding.categories, std::ranges::is_sorted) ||
      !std::ranges::all_of(encoding.scales, [](const Scale& scale) { return scale.deviation > 0; })) {
    throw InputError("{}: its categories must be in byte order, and each std above 0.", source);
  }
  return encoding;
}

LabelClasses::LabelClasses(Names trained, Names positive)
    : trained_(std::move(trained)), positive_(std::move(positive)) {
  for (std::int32_t index = 0; index < std::ssize(trained_); ++index) {
    indexes_.emplace(positive_.empty() ? trained_[index] : bare_spelling(trained_[index]), index);
  }
}

std::optional<std::int32_t> LabelClasses::class_of(const std::string& label) const {
  if (positive_.empty()) return indexes_.contains(label) ? std::optional(indexes_.at(label)) : std::nullopt;
  if (std::ranges::count(positive_, label) > 0) return 1;
  // Counting another spelling of the positive label as negative would spoil every score in silence.
  if (resembles_positive(label)) return std::nullopt;
  return indexes_.contains(bare_spelling(label)) ? std::optional(0) : std::nullopt;
}

bool LabelClasses::resembles_positive(const std::string& label) const {
  return find_respelling(positive_, label) != nullptr;
}

std::string LabelClasses::objection_to(const std::string& label) const {
  constexpr std::size_t kMostListed = 20;
  if (class_of(label)) return "";
  const bool was_trained = std::ranges::count(trained_, label) > 0;
  const std::string fault =
      fmt::format("the label {} {}", quoted_cell(label),
                  was_trained ? "is not in 'data.positive'" : "was never seen in training");
  if (const std::string* alike = find_respelling(positive_, label))
    return fmt::format("{}. If it means {}, add it to 'data.positive'.", fault, quoted_cell(*alike));
  if (trained_.size() > kMostListed || trained_.empty()) return fault + '.';
  return fmt::format("{}. {}", fault, suggest(label, {trained_.begin(), trained_.end()}));
}

Names LabelClasses::negatives() const {
  Names names = trained_;
  std::erase_if(names, [&](const std::string& name) { return std::ranges::count(positive_, name) > 0; });
  return names;
}

Names LabelClasses::names() const {
  if (positive_.empty()) return trained_;
  const Names others = negatives();
  return {others.size() == 1 ? others[0] : "not " + positive_[0], positive_[0]};
}

}  // namespace trainrun
