#pragma once

#include <functional>
#include <vector>

#include "core/graph/parameter.h"
#include "core/runtime/rank_runtime.h"

namespace trainrun {

// Where each of a rank's pieces lies in one flat buffer of weights.
struct WeightLayout {
  std::vector<std::int64_t> offsets;
  std::int64_t elements = 0;
  // Those before the sparse tables, which have no copy in lower precision.
  std::int64_t dense_elements = 0;

  explicit WeightLayout(const std::vector<Parameter>& parameters);
  // The fp32 masters, and in lower precision their copies.
  std::size_t bytes(DType precision) const;
};

// Writes elements `global` of a whole parameter to `target`.
using WeightSource = std::function<void(const Parameter&, Range global, float* target)>;

// The values that `seed` gives a parameter, whatever rank asks and for whichever elements.
void initial_values(const Parameter& parameter, std::uint64_t seed, Range global, float* target);

// A rank's pieces of the model, on its device. All programs of the rank share them.
class ParameterStore {
 public:
  ParameterStore(RankRuntime& runtime, std::vector<Parameter> parameters, DType precision);

  const std::vector<Parameter>& parameters() const { return parameters_; }
  const WeightLayout& layout() const { return layout_; }
  float* masters() const { return masters_; }
  float* master(int index) const { return masters_ + layout_.offsets[index]; }
  // The copy of all weights in the precision of the computation; null in fp32.
  std::byte* rounded() const { return rounded_; }
  // What kernels are given.
  void* operand(int index) const;

  void fill(const WeightSource& source);
  // Enqueues bringing the rounded copy up to date.
  void round_masters();

 private:
  RankRuntime& runtime_;
  std::vector<Parameter> parameters_;
  DType precision_;
  WeightLayout layout_;
  float* masters_;
  std::byte* rounded_ = nullptr;
  Kernel* rounding_ = nullptr;
};

}  // namespace trainrun
