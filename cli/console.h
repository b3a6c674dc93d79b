#pragma once

#include <string_view>

// All that the launcher shows. Any thread may call these.

namespace trainrun::console {

// trainrun's own remarks, on standard error.
void note(std::string_view text);
void warning(std::string_view text);
void error(std::string_view text);

enum class Stream { kOutput, kError };
// Writes whole lines, as they are.
void write_lines(Stream stream, std::string_view lines);

// The width of the terminal that standard output is, or 0 if it is none.
int terminal_width();
// Keeps one line below everything else on that terminal, until it is replaced with an empty one.
void set_status_line(std::string_view line);

}  // namespace trainrun::console
