#include "cli/launch/progress.h"

#include <algorithm>
#include <cmath>

#include "cli/system/console.h"
#include "core/base/loss_text.h"

namespace trainrun {
namespace {

constexpr auto kPlainLineInterval = std::chrono::seconds(5);
constexpr double kSmoothingMs = 500;

std::string with_commas(std::int64_t value) {
  std::string digits = std::to_string(value);
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

void print(const std::string& line) { console::write_lines(console::Stream::kOutput, line + '\n'); }

std::string bar(double fraction, int width) {
  const int filled = std::clamp(static_cast<int>(fraction * width), 0, width);
  return '[' + std::string(filled, '=') + std::string(width - filled, ' ') + "] ";
}

}  // namespace

std::string format_duration(double seconds) {
  const std::int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

Progress::~Progress() { console::set_status_line(""); }

void Progress::add(const StartReport& start) {
  plan_ = start;
  started_ = Clock::now();
}

void Progress::add(const StepReport& step) {
  const double fading = std::exp(-step.step_ms / kSmoothingMs);
  // A batch without targets has no loss.
  if (!std::isnan(step.loss)) {
    weight_ = weight_ * fading + 1;
    loss_ = loss_ * fading + step.loss;
  }
  samples_ = samples_ * fading + static_cast<double>(step.samples);
  milliseconds_ = milliseconds_ * fading + step.step_ms;
  seconds_in_steps_ += step.step_ms / 1000;
  last_ = step;
  if (first_step_ == 0) first_step_ = step.step;
  if (step.step == first_step_ || step.step == plan_.steps) print_step();
}

void Progress::add(const EvalReport& eval) {
  evaluated_step_ = eval.step;
  std::string line = "eval";
  if (plan_.steps_per_epoch > 0 && eval.step % plan_.steps_per_epoch == 0) {
    line += fmt::format("  epoch {}", eval.step / plan_.steps_per_epoch);
  }
  line += fmt::format("  step {}  loss {}", eval.step, loss_text(eval.loss));
  if (eval.accuracy)
    line +=
        fmt::format("  accuracy {:.2f}%{}", 100 * *eval.accuracy, plan_.predicts_tokens ? " per token" : "");
  if (eval.auc) line += fmt::format("  AUC {:.4f}", *eval.auc);
  for (const auto& [name, value] : eval.metrics) line += fmt::format("  {} {:.4f}", name, value);
  print(line);
}

double Progress::seconds_left() const {
  // The time so far includes evaluations, as the time to come will.
  const auto done = static_cast<double>(last_.step - first_step_ + 1);
  const double elapsed = std::chrono::duration<double>(Clock::now() - started_).count();
  // The first steps are reported together with the start, so the clock here misses them.
  const double step_seconds = std::max(elapsed, seconds_in_steps_) / std::max(done, 1.0);
  return step_seconds * static_cast<double>(std::max<std::int64_t>(0, plan_.steps - last_.step));
}

RunProgress Progress::so_far() const {
  return {last_.step, plan_.steps, evaluated_step_,
          first_step_ > 0 ? std::optional(seconds_left()) : std::nullopt};
}

std::string Progress::figures(std::string_view averaged) const {
  const double rate = milliseconds_ > 0 ? 1000 * samples_ / milliseconds_ : 0;
  const std::string loss =
      weight_ > 0 ? fmt::format("  loss {} ({})", loss_text(loss_ / weight_), averaged) : "";
  return fmt::format("step {}/{}{}  {} samples/s  {} left", last_.step, plan_.steps, loss,
                     rate < 100 ? fmt::format("{:.1f}", rate) : with_commas(std::llround(rate)),
                     format_duration(seconds_left()));
}

void Progress::print_step() {
  if (last_.step == last_printed_step_) return;
  // A terminal has the bar, but the run's log still needs the lines.
  if (const std::string line = figures("running average"); console::terminal_width() > 0) {
    console::transcribe(line + '\n');
  } else {
    print(line);
  }
  last_printed_ = Clock::now();
  last_printed_step_ = last_.step;
}

void Progress::refresh() {
  if (first_step_ == 0) return;
  if (Clock::now() - last_printed_ >= kPlainLineInterval) print_step();
  const int width = console::terminal_width();
  if (width == 0) return;
  constexpr int kRoomForFigures = 74;
  const int bar_width = std::min(40, width - kRoomForFigures);
  const double fraction =
      static_cast<double>(last_.step) / static_cast<double>(std::max<std::int64_t>(1, plan_.steps));
  const std::string line = fmt::format("{:3.0f}% {}{}", std::floor(100 * fraction),
                                       bar_width >= 6 ? bar(fraction, bar_width) : "", figures("avg"));
  console::set_status_line(line.substr(0, width - 1));
}

}  // namespace trainrun
