#pragma once

#include <cstddef>

#include "kernels/accelerator.h"
#include "kernels/step_state.h"

namespace trainrun {

// The layout of all that a step takes from the host, so that one copy brings it to the device.
class BatchBlock {
 public:
  // The specs are those of one micro-batch.
  BatchBlock(int micro_batches, const TensorSpec& inputs, const TensorSpec& labels)
      : micro_batches_(micro_batches),
        label_bytes_(round_up(labels.bytes(), kAlignment)),
        input_bytes_(round_up(inputs.bytes(), kAlignment)) {}

  static constexpr std::size_t kOptimizerStep = 0;
  static constexpr std::size_t kTotals = kAlignment;
  static std::size_t state(int micro_batch) { return (2 + micro_batch) * kAlignment; }
  std::size_t labels(int micro_batch) const { return state(micro_batches_) + micro_batch * label_bytes_; }
  std::size_t inputs(int micro_batch) const { return labels(micro_batches_) + micro_batch * input_bytes_; }
  std::size_t bytes() const { return inputs(micro_batches_); }

 private:
  int micro_batches_;
  std::size_t label_bytes_;
  std::size_t input_bytes_;
};

}  // namespace trainrun
