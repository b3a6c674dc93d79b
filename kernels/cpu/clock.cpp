#include <chrono>

#include "kernels/cpu/cpu_kernel.h"

namespace trainrun::cpu {

void add_clock_kernel(Registry& registry) {
  registry["clock"] = [](const KernelSpec& /*spec*/) {
    return Routine{[](const Operands& io) {
      *io.out<std::int64_t>(0) =
          std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
    }};
  };
}

}  // namespace trainrun::cpu
