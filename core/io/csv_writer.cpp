#include "core/io/csv_writer.h"

#include <fmt/core.h>

#include <utility>

namespace trainrun {
namespace {

// Some spreadsheets trim a cell before they look at it.
bool looks_like_formula(std::string_view cell) {
  const std::size_t first = cell.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && cell.find_first_of("=+-@") == first;
}

}  // namespace

void CsvWriter::text(std::string_view cell) {
  std::string content = looks_like_formula(cell) ? "'" : "";
  for (const char byte : cell) content.append(byte == '"' ? 2 : 1, byte);
  // A semicolon or a tab is the separator in some locales, and must not start a new cell there.
  const bool needs_quotes = cell.empty() || cell.find_first_of(",;\" \t\r\n") != std::string_view::npos;
  append_cell(needs_quotes ? '"' + content + '"' : content);
}

void CsvWriter::number(float cell) { append_cell(fmt::format("{}", cell)); }

void CsvWriter::integer(std::int64_t cell) { append_cell(std::to_string(cell)); }

void CsvWriter::end_row() {
  file_.append("\n");
  row_started_ = false;
}

void CsvWriter::append_cell(std::string_view cell) {
  if (std::exchange(row_started_, true)) file_.append(",");
  file_.append(cell);
}

}  // namespace trainrun
