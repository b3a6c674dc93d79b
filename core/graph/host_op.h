#pragma once

#include <functional>
#include <span>
#include <vector>

namespace trainrun {

// An op that the user's program computes on the host, in fp32, a sample at a time. A node "host" runs the
// graph's op number `op`. The inputs in the bit mask `weight_inputs` are the same for every sample.
struct HostOp {
  using Inputs = std::vector<std::span<const float>>;

  std::function<void(const Inputs& inputs, std::span<float> output)> forward;
  std::function<void(const Inputs& inputs, std::span<const float> output_gradient,
                     const std::vector<std::span<float>>& input_gradients)>
      backward;
};

}  // namespace trainrun
