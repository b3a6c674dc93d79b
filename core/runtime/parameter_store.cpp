#include "core/runtime/parameter_store.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "core/base/hash.h"
#include "kernels/philox.h"

namespace trainrun {
namespace {

std::array<float, 4> draw(Initializer::Kind kind, const PhiloxBlock& bits) {
  std::array<float, 4> values{};
  for (int i = 0; i < 4; i += 2) {
    const float first = unit_interval(bits.word[i]);
    const float second = unit_interval(bits.word[i + 1]);
    if (kind == Initializer::Kind::uniform) {
      values[i] = 2 * first - 1;
      values[i + 1] = 2 * second - 1;
    } else {
      const float radius = std::sqrt(-2 * std::log(1 - first));
      values[i] = radius * std::cos(2 * std::numbers::pi_v<float> * second);
      values[i + 1] = radius * std::sin(2 * std::numbers::pi_v<float> * second);
    }
  }
  return values;
}

}  // namespace

void initial_values(const Parameter& parameter, std::uint64_t seed, Range global, float* target) {
  if (parameter.imported) return parameter.imported(global, target);
  const auto scale = static_cast<float>(parameter.initializer.scale);
  if (parameter.initializer.kind == Initializer::Kind::constant) {
    std::fill_n(target, global.size(), scale);
    return;
  }
  const std::uint64_t key = random_key(seed, parameter.name);
  std::array<float, 4> block{};
  for (std::int64_t index = global.begin; index < global.end; ++index) {
    if (index == global.begin || index % 4 == 0)
      block = draw(parameter.initializer.kind, philox(key, index / 4, 0));
    *target++ = scale * block[index % 4];
  }
}

WeightLayout::WeightLayout(const std::vector<Parameter>& parameters) : offsets(parameters.size()) {
  for (const bool sparse : {false, true}) {
    dense_elements = elements;
    for (std::size_t index = 0; index < parameters.size(); ++index) {
      if (parameters[index].is_sparse() != sparse) continue;
      offsets[index] = elements;
      elements += round_up(parameters[index].piece.stored.size(), kAlignment / size_of(DType::bf16));
    }
  }
}

std::size_t WeightLayout::bytes(DType precision) const {
  return elements * sizeof(float) + (precision == DType::f32 ? 0 : dense_elements * size_of(precision));
}

ParameterStore::ParameterStore(RankRuntime& runtime, std::vector<Parameter> parameters, DType precision)
    : runtime_(runtime),
      parameters_(std::move(parameters)),
      precision_(precision),
      layout_(parameters_),
      masters_(reinterpret_cast<float*>(runtime.allocate(layout_.bytes(DType::f32)))) {
  const std::int64_t count = layout_.dense_elements;
  if (precision == DType::f32 || count == 0) return;
  rounded_ = runtime.allocate(count * size_of(precision));
  rounding_ = &runtime.kernel({"convert", {}, {{DType::f32, {count}}}, {{precision, {count}}}});
}

void* ParameterStore::operand(int index) const {
  const Parameter& parameter = parameters_[index];
  if (rounded_ == nullptr || parameter.role != Parameter::Role::weight || parameter.is_sparse())
    return master(index);
  return rounded_ + layout_.offsets[index] * size_of(precision_);
}

void ParameterStore::fill(const WeightSource& source) {
  constexpr std::int64_t kBlock = 1 << 17;
  std::vector<float> block(kBlock);
  for (int index = 0; index < std::ssize(parameters_); ++index) {
    const Parameter& parameter = parameters_[index];
    const Range stored = parameter.piece.stored;
    for (std::int64_t first = stored.begin; first < stored.end; first += kBlock) {
      const Range part{first, std::min(stored.end, first + kBlock)};
      for_each_run(parameter.piece, parameter.shape, part, [&](Range local, std::int64_t global) {
        source(parameter, {global, global + local.size()}, block.data() + local.begin - first);
      });
      runtime_.upload(master(index) + first - stored.begin, block.data(), part.size() * sizeof(float));
    }
  }
  round_masters();
}

void ParameterStore::round_masters() {
  if (rounding_ == nullptr) return;
  const std::array<void*, 3> buffers{masters_, rounded_, nullptr};
  runtime_.compute().launch(*rounding_, buffers.data());
}

}  // namespace trainrun
