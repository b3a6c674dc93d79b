#pragma once

#include <cstdint>
#include <functional>
#include <string>

// What this process is doing, so that its launcher can tell slow work from a hang. Any thread may call these.
namespace trainrun::activity {

// Some work has been done.
void advance();
// `phase` is a literal, such as "evaluating".
void enter(const char* phase, std::int64_t step = 0);

// While it lives, this process depends on another.
class Wait {
 public:
  explicit Wait(std::function<std::string()> describe);
  ~Wait();
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;

  std::string describe() const { return describe_(); }

 private:
  std::function<std::string()> describe_;
};

struct State {
  std::uint64_t progress = 0;
  std::string phase;
  // The oldest wait, if there is one.
  std::string waits_in;
  double seconds_waited = 0;
};

State observe();

}  // namespace trainrun::activity
