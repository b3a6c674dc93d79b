#include "core/base/activity.h"

#include <fmt/core.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <vector>

namespace trainrun::activity {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<std::uint64_t> progress;
std::mutex mutex;
const char* current_phase = "starting";
std::int64_t current_step = 0;
std::vector<const Wait*> waits;
Clock::time_point waiting_since;
Clock::duration waited;

}  // namespace

void advance() { progress.fetch_add(1, std::memory_order_relaxed); }

void enter(const char* phase, std::int64_t step) {
  advance();
  const std::lock_guard lock(mutex);
  current_phase = phase;
  current_step = step;
}

Wait::Wait(std::function<std::string()> describe) : describe_(std::move(describe)) {
  const std::lock_guard lock(mutex);
  if (waits.empty()) waiting_since = Clock::now();
  waits.push_back(this);
}

Wait::~Wait() {
  const std::lock_guard lock(mutex);
  std::erase(waits, this);
  if (waits.empty()) waited += Clock::now() - waiting_since;
}

State observe() {
  const std::lock_guard lock(mutex);
  return {progress,
          current_step > 0 ? fmt::format("{} at step {}", current_phase, current_step) : current_phase,
          waits.empty() ? "" : waits.front()->describe(),
          std::chrono::duration<double>(waits.empty() ? waited : waited + (Clock::now() - waiting_since))
              .count()};
}

}  // namespace trainrun::activity
