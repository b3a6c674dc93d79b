#include "kernels/cuda/ops/dropout.cuh"
#include "kernels/cuda/ops/packs.cuh"
#include "kernels/step_state.h"

namespace trainrun::cuda {
namespace {

struct Activated {
  float value;
  float slope;
};

template <typename T>
__device__ float sigmoid(float x) {
  return inverse_for<T>(1 + exp_for<T>(-x));
}

// The compiler drops whichever of the two is unused.
template <typename T, Activation kKind>
__device__ __forceinline__ Activated activate(float x) {
  if constexpr (kKind == Activation::relu) {
    return {x < 0 ? 0 : x, x > 0 ? 1.0F : 0.0F};
  } else if constexpr (kKind == Activation::gelu) {
    const float cdf = 0.5F + 0.5F * erff(x * 0.70710678F);
    return {x * cdf, cdf + x * 0.3989422804F * exp_for<T>(-0.5F * x * x)};
  } else if constexpr (kKind == Activation::gelu_tanh) {
    constexpr float kLinear = 1.5957691216F;
    constexpr float kCubic = kLinear * 0.044715F;
    const float gate = sigmoid<T>(x * (kLinear + kCubic * x * x));
    return {x * gate, gate + x * gate * (1 - gate) * (kLinear + 3 * kCubic * x * x)};
  } else if constexpr (kKind == Activation::tanh) {
    const float value = tanhf(x);
    return {value, 1 - value * value};
  } else if constexpr (kKind == Activation::sigmoid) {
    const float value = sigmoid<T>(x);
    return {value, value * (1 - value)};
  } else {
    const float gate = sigmoid<T>(x);
    return {x * gate, gate + x * gate * (1 - gate)};
  }
}

template <typename T, int N>
struct Activate {
  template <Activation kKind>
  static void run(const Launch& io) {
    const T* first = io.in<T>(0);
    T* result = io.out<T>(0);
    if (io.spec().inputs.size() == 1) {
      return for_each_pack<N>(io, [=] __device__(Index at) {
        const Floats<N> x = load<N>(first + at);
        store(result + at, pack_of<N>([&](int i) { return activate<T, kKind>(x[i]).value; }));
      });
    }
    const T* second = io.in<T>(1);
    for_each_pack<N>(io, [=] __device__(Index at) {
      const Floats<N> dy = load<N>(first + at);
      const Floats<N> x = load<N>(second + at);
      store(result + at, pack_of<N>([&](int i) { return dy[i] * activate<T, kKind>(x[i]).slope; }));
    });
  }

  static Routine make(const KernelSpec& spec) {
    switch (static_cast<Activation>(spec.attributes.integer("kind"))) {
      case Activation::relu:
        return {run<Activation::relu>};
      case Activation::gelu:
        return {run<Activation::gelu>};
      case Activation::gelu_tanh:
        return {run<Activation::gelu_tanh>};
      case Activation::tanh:
        return {run<Activation::tanh>};
      case Activation::sigmoid:
        return {run<Activation::sigmoid>};
      case Activation::silu:
        return {run<Activation::silu>};
    }
    refuse(spec, "there is no such activation");
  }
};

template <typename T, int N>
struct Swiglu {
  static void forward(const Launch& io) {
    const T *gates = io.in<T>(0), *ups = io.in<T>(1);
    T* y = io.out<T>(0);
    for_each_pack<N>(io, [=] __device__(Index at) {
      const Floats<N> gate = load<N>(gates + at), up = load<N>(ups + at);
      store(y + at, pack_of<N>([&](int i) { return activate<T, Activation::silu>(gate[i]).value * up[i]; }));
    });
  }

  static void backward(const Launch& io) {
    const T *dys = io.in<T>(0), *gates = io.in<T>(1), *ups = io.in<T>(2);
    T *dgate = io.out<T>(0), *dup = io.out<T>(1);
    for_each_pack<N>(io, [=] __device__(Index at) {
      const Floats<N> dy = load<N>(dys + at), gate = load<N>(gates + at), up = load<N>(ups + at);
      const auto silu = [&](int i) { return activate<T, Activation::silu>(gate[i]); };
      store(dgate + at, pack_of<N>([&](int i) { return dy[i] * up[i] * silu(i).slope; }));
      store(dup + at, pack_of<N>([&](int i) { return dy[i] * silu(i).value; }));
    });
  }

  static Routine make(const KernelSpec& spec) { return {spec.outputs.size() == 1 ? forward : backward}; }
};

template <typename T, int N>
struct Add {
  static Routine make(const KernelSpec& spec) {
    const Index period = spec.inputs[1].count();
    return {[period](const Launch& io) {
      const T *a = io.in<T>(0), *b = io.in<T>(1);
      T* y = io.out<T>(0);
      for_each_pack<N>(io, [=] __device__(Index at) {
        Floats<N> sum = load<N>(a + at);
        add_to(sum, load<N>(b + (at < period ? at : at % period)));
        store(y + at, sum);
      });
    }};
  }
};

template <typename T, int N>
struct Dropout {
  static Routine make(const KernelSpec& spec) {
    const DropoutMask mask(spec.attributes);
    const BoxPlacement box(spec.inputs[0].shape, spec.attributes);
    return {[mask, box](const Launch& io) {
      const T* xs = io.in<T>(0);
      const BatchState* batch = io.in<BatchState>(1);
      T* y = io.out<T>(0);
      for_each_pack<N>(io, [=] __device__(Index at) {
        const Floats<N> x = load<N>(xs + at);
        const Floats<N> kept =
            dropout_factors<N>(mask, batch->step, box.whole_index(at, batch->first_sample));
        store(y + at, pack_of<N>([&](int i) { return x[i] * kept[i]; }));
      });
    }};
  }
};

template <int N, typename From, typename To>
__device__ void combine_pack(float a_factor, const From* a, float b_factor, const float* b, To* y, Index at) {
  const Floats<N> first = load<N>(a + at);
  if (b == nullptr) return store(y + at, first);
  const Floats<N> second = load<N>(b + at);
  store(y + at, pack_of<N>([&](int i) { return a_factor * first[i] + b_factor * second[i]; }));
}

// y = a_factor a + b_factor b, or without b, y = a. A plugin may cut these tensors anywhere, so the launch
// decides how much of them is in whole packs.
template <typename From, typename To>
void combine_into(const Launch& io, float a_factor, float b_factor, const float* b) {
  constexpr int kPack = kFullPack < From >> kFullPack<To> ? kFullPack<From> : kFullPack<To>;
  const From* a = io.in<From>(0);
  To* y = io.out<To>(0);
  const auto address = [](const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); };
  const Index count = io.spec().outputs[0].count();
  const Index packs = (address(a) | address(b) | address(y)) % 16 == 0 ? count / kPack : 0;
  for_each(io, count - packs * (kPack - 1), [=] __device__(Index item) {
    if (item < packs) return combine_pack<kPack>(a_factor, a, b_factor, b, y, item * kPack);
    combine_pack<1>(a_factor, a, b_factor, b, y, item + packs * (kPack - 1));
  });
}

Routine combine(const KernelSpec& spec, Platform& /*platform*/) {
  return {[a = spec.attributes.real32("a_factor"), b = spec.attributes.real32("b_factor")](const Launch& io) {
    combine_into<float, float>(io, a, b, io.in<float>(1));
  }};
}

template <typename From>
Routine convert_from(const KernelSpec& spec) {
  if (spec.outputs[0].dtype == DType::bf16)
    return {[](const Launch& io) { combine_into<From, BFloat16>(io, 1, 0, nullptr); }};
  return {[accumulate = spec.attributes.flag("accumulate")](const Launch& io) {
    combine_into<From, float>(io, 1, 1, accumulate ? io.out<float>(0) : nullptr);
  }};
}

Routine convert(const KernelSpec& spec, Platform& /*platform*/) {
  return spec.inputs[0].dtype == DType::bf16 ? convert_from<BFloat16>(spec) : convert_from<float>(spec);
}

}  // namespace

void add_elementwise_kernels(Registry& registry) {
  registry.insert({{"activation", by_elements<Activate>},
                   {"activation_grad", by_elements<Activate>},
                   {"swiglu", by_elements<Swiglu>},
                   {"swiglu_grad", by_elements<Swiglu>},
                   {"add", by_elements<Add, 1>},
                   {"combine", combine},
                   {"convert", convert},
                   {"dropout", by_rows<Dropout>}});
}

}  // namespace trainrun::cuda
