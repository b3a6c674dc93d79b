#include "cli/console.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <mutex>

#include "cli/system/process.h"

namespace trainrun::console {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

std::mutex screen_mutex;
std::string status_line;

void put(std::FILE* file, std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), file);
  std::fflush(file);
}

template <typename Write>
void above_status_line(const Write& write) {
  const std::lock_guard lock(screen_mutex);
  if (!status_line.empty()) put(stdout, kEraseLine);
  write();
  if (!status_line.empty()) put(stdout, status_line);
}

void log(spdlog::level::level_enum level, std::string_view text) {
  static spdlog::logger logger("trainrun", std::make_shared<spdlog::sinks::stderr_color_sink_st>());
  above_status_line([&] {
    logger.set_pattern(level == spdlog::level::info ? "%v" : "%n: %^%l:%$ %v");
    logger.log(level, spdlog::string_view_t(text.data(), text.size()));
  });
}

}  // namespace

void note(std::string_view text) { log(spdlog::level::info, text); }
void warning(std::string_view text) { log(spdlog::level::warn, text); }
void error(std::string_view text) { log(spdlog::level::err, text); }

void write_lines(Stream stream, std::string_view lines) {
  above_status_line([&] { put(stream == Stream::kOutput ? stdout : stderr, lines); });
}

int terminal_width() {
  constexpr int kUsualWidth = 80;
  winsize size{};
  if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || environment_variable("TERM") == "dumb") return 0;
  return size.ws_col > 0 ? size.ws_col : kUsualWidth;
}

void set_status_line(std::string_view line) {
  const std::lock_guard lock(screen_mutex);
  if (line == status_line) return;
  status_line = line;
  put(stdout, '\r' + status_line + "\x1b[K");
}

}  // namespace trainrun::console
