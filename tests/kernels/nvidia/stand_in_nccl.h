#pragma once

#include <nccl.h>

#include <atomic>

namespace trainrun::testing {

// This program's NCCL runs between threads, on host memory, by the rules of NCCL's manual for non-blocking
// communicators. It sums floats, and refuses with ncclInvalidUsage what the manual forbids.
struct StandInNccl {
  // What every communicator reports, unless it is ncclSuccess.
  std::atomic<ncclResult_t> forced_state = ncclSuccess;
  std::atomic<int> communicators = 0;
};

inline StandInNccl stand_in_nccl;

}  // namespace trainrun::testing
