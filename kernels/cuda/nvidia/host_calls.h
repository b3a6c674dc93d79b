#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <mutex>

namespace trainrun::cuda {

// Runs the functions of Stream::call. After one has thrown, the rest are skipped, and every wait throws.
class HostCalls {
 public:
  void run(const std::function<void()>& function) noexcept {
    const std::lock_guard lock(running_);
    if (stopped_) return;
    try {
      function();
    } catch (...) {
      failure_ = std::current_exception();
      failed_ = true;
      stopped_ = true;
    }
  }

  // For when what they refer to is about to go, and the GPU cannot be waited for.
  void stop() {
    const std::lock_guard lock(running_);
    stopped_ = true;
  }

  void rethrow() const {
    if (failed_) std::rethrow_exception(failure_);
  }

 private:
  std::mutex running_;
  bool stopped_ = false;
  std::exception_ptr failure_;
  std::atomic<bool> failed_ = false;
};

}  // namespace trainrun::cuda
