#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace trainrun {

inline std::int64_t host_nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Where the time of steps went, in nanoseconds.
struct TimeSpent {
  std::int64_t computing = 0;
  std::int64_t communicating = 0;  // only while computation waited for it
  std::int64_t loading = 0;        // likewise

  TimeSpent& operator+=(const TimeSpent& more) {
    computing += more.computing;
    communicating += more.communicating;
    loading += more.loading;
    return *this;
  }
  std::int64_t total() const { return computing + communicating + loading; }
};

// One bar of a trace, on the host's clock. The spans of a lane do not overlap.
struct TraceSpan {
  std::string lane;
  std::string name;
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::string detail;
  // Only a kernel has these.
  double flops = 0;
  double bytes = 0;
  // A first step also pays for touching its memory and making its connections.
  bool is_warm_up = false;
};

}  // namespace trainrun
