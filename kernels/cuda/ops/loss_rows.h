#pragma once

#include "kernels/cuda/cuda_kernel.h"
#include "kernels/step_state.h"

namespace trainrun::cuda {

// Softmax cross-entropy of some rows of logits, over the classes [first_class, first_class + width).
struct LogitRows {
  DType dtype = DType::f32;
  std::int64_t rows = 0;
  int width = 0;
  int stride = 0;  // the columns past `width` are padding, and get a gradient of zero
  int first_class = 0;
  float classes = 0;
  float smoothing = 0;
  float total_weight = 0;
  const float* class_weights = nullptr;  // null if all are 1

  const void* logits = nullptr;
  const std::int32_t* labels = nullptr;
  const BatchState* batch = nullptr;
  // Every rank's statistics, if the classes are split.
  const ClassStatistics* of_parts = nullptr;
  std::int64_t parts = 0;
  std::int64_t part_stride = 0;

  // Either the statistics alone are written, or the results and perhaps the gradient, which may be the
  // logits.
  ClassStatistics* statistics = nullptr;
  RowResult* results = nullptr;
  void* gradient = nullptr;
};

void classify(const Launch& io, const LogitRows& rows);
void pointwise_loss(const Launch& io);
void add_loss(const Launch& io);

}  // namespace trainrun::cuda
