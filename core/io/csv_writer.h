#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "core/io/atomic_file.h"

namespace trainrun {

// Writes comma-separated UTF-8, a cell at a time. The file appears under its name only at commit().
class CsvWriter {
 public:
  explicit CsvWriter(const std::filesystem::path& path) : file_(path) {}

  // Text that a spreadsheet would run as a formula gets an apostrophe in front.
  void text(std::string_view cell);
  // With the fewest digits that read back as the same float.
  void number(float cell);
  void integer(std::int64_t cell);
  void end_row();
  void commit() { file_.commit(); }

 private:
  void append_cell(std::string_view cell);

  AtomicFile file_;
  bool row_started_ = false;
};

}  // namespace trainrun
