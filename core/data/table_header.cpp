#include "core/data/table_header.h"

#include <algorithm>
#include <functional>
#include <map>
#include <tuple>

#include "core/base/error.h"
#include "core/job/suggest.h"
#include "core/text/csv_reader.h"
#include "core/text/unicode.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

constexpr std::string_view kSeparators = ",;\t|";
constexpr std::size_t kRowsToSearch = 50;
constexpr std::size_t kAbsent = SIZE_MAX;
constexpr std::size_t kAmbiguous = SIZE_MAX - 1;

// The top of a file, as one separator splits it.
struct Top {
  char separator = 0;
  std::vector<CsvRow> rows;
};

std::vector<Top> read_tops(const fs::path& path) {
  std::vector<Top> tops;
  for (const char separator : kSeparators) {
    Top& top = tops.emplace_back(Top{separator});
    CsvReader reader(path, separator);
    for (const CsvRow* row = nullptr; top.rows.size() < kRowsToSearch && (row = reader.next()) != nullptr;) {
      if (row->cells.size() > kMaxTableColumns) {
        throw InputError("{}:{}: the row has more than the limit of {} columns.", path.string(),
                         row->first_line, kMaxTableColumns);
      }
      top.rows.push_back(*row);
    }
  }
  if (tops[0].rows.empty()) throw InputError("{}: is empty. Name a file with a table.", path.string());
  return tops;
}

// A name in the very same letters goes before one in another case.
std::vector<std::size_t> positions_in(const Names& names, const Names& wanted) {
  std::map<std::string, std::size_t> exact;
  std::map<std::string, std::size_t> folded;
  for (std::size_t i = 0; i < names.size(); ++i) {
    for (const auto& [entry, is_new] : {exact.emplace(names[i], i), folded.emplace(to_lower(names[i]), i)}) {
      if (!is_new) entry->second = kAmbiguous;
    }
  }
  std::vector<std::size_t> positions;
  for (const std::string& name : wanted) {
    if (const auto same = exact.find(name); same != exact.end()) {
      positions.push_back(same->second);
    } else {
      const auto alike = folded.find(to_lower(name));
      positions.push_back(alike == folded.end() ? kAbsent : alike->second);
    }
  }
  return positions;
}

std::ptrdiff_t count_filled(const Names& cells) { return std::ssize(cells) - std::ranges::count(cells, ""); }

// The row that has the most of the wanted names; of several, the widest and then the first.
TableHeader likeliest_header(const std::vector<Top>& tops, const Names& wanted) {
  TableHeader best;
  std::tuple<std::ptrdiff_t, std::ptrdiff_t> best_merit{-1, 0};
  for (const Top& top : tops) {
    for (const CsvRow& row : top.rows) {
      std::vector<std::size_t> positions = positions_in(row.cells, wanted);
      const std::tuple merit{std::ssize(wanted) - std::ranges::count(positions, kAbsent),
                             count_filled(row.cells)};
      if (merit <= best_merit) continue;
      best_merit = merit;
      best = {top.separator, row.cells, std::move(positions), row.first_line};
    }
  }
  return best;
}

bool is_title(const CsvRow& row) {
  return count_filled(row.cells) == 1 && !row.cells[0].empty() && !parse_number(row.cells[0]);
}

// The separator is the one that most often gives as many cells as there are names.
TableHeader without_header(const std::vector<Top>& tops, const TableColumns& columns) {
  std::vector<Names> choices{columns.all_names};
  if (columns.label_kind == TableColumns::LabelKind::absent) {
    std::erase_if(choices.emplace_back(columns.all_names),
                  [&](const std::string& name) { return is_same_name(name, columns.label); });
  }
  TableHeader best;
  std::tuple<std::ptrdiff_t, std::size_t> best_merit{-1, 0};
  for (const Top& top : tops) {
    for (const Names& names : top.rows.empty() ? std::vector<Names>() : choices) {
      const auto fits = [&](const CsvRow& row) {
        return row.cells.size() >= names.size() &&
               std::all_of(row.cells.begin() + std::ssize(names), row.cells.end(),
                           std::mem_fn(&std::string::empty));
      };
      const std::tuple merit{std::ranges::count_if(top.rows, fits), top.rows.back().cells.size()};
      if (merit <= best_merit) continue;
      best_merit = merit;
      const auto first = std::ranges::find_if_not(top.rows, is_title);
      best = {top.separator, names, positions_in(names, columns.wanted()),
              first == top.rows.end() ? 1 : first->first_line};
    }
  }
  return best;
}

}  // namespace

TableHeader find_header(const fs::path& path, const TableColumns& columns) {
  const std::vector<Top> tops = read_tops(path);
  const Names wanted = columns.wanted();
  TableHeader header = likeliest_header(tops, wanted);
  const auto absent = std::ranges::count(header.positions, kAbsent);
  if (absent > 0 && !columns.all_names.empty()) {
    header = without_header(tops, columns);
  } else if (absent == std::ssize(wanted)) {
    throw InputError(
        "{}: none of its first {} rows names the column '{}'. Cells must be separated by commas, semicolons, "
        "tabs or "
        "bars. If the file has no header, list its columns in 'data.columns'.",
        path.string(), kRowsToSearch, wanted.back());
  }
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (header.positions[i] == kAbsent) {
      throw InputError("{}:{}: the header has no column '{}'. {}", path.string(), header.first_line,
                       wanted[i], suggest(wanted[i], {header.names.begin(), header.names.end()}));
    }
    if (header.positions[i] == kAmbiguous) {
      throw InputError("{}:{}: the header has more than one column '{}'. Rename all but one.", path.string(),
                       header.first_line, wanted[i]);
    }
  }
  return header;
}

}  // namespace trainrun
