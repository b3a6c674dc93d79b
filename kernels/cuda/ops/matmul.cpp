#include "kernels/cuda/cuda_kernel.h"
#include "kernels/step_state.h"

namespace trainrun::cuda {
namespace {

// A row-major matrix is its column-major transpose, so c = a b is computed as c^T = b^T a^T.
Gemm describe(const KernelSpec& spec) {
  const MatmulGeometry size(spec.inputs[0], spec.inputs[1], spec.attributes);
  return {.factors = spec.inputs[0].dtype,
          .result = spec.outputs[0].dtype,
          .transpose_a = size.transpose_b,
          .transpose_b = size.transpose_a,
          .m = size.n,
          .n = size.m,
          .k = size.k,
          .adds = spec.attributes.flag("addend") || spec.attributes.flag("accumulate"),
          .bias = spec.attributes.flag("bias"),
          .relu = spec.attributes.flag("relu")};
}

Routine matmul(const KernelSpec& spec, Platform& platform) {
  const TensorSpec& result = spec.outputs[0];
  if (result.count() == 0) return {[](const Launch&) {}};
  for (std::size_t index = 1; index < spec.inputs.size(); ++index) {
    if (spec.inputs[index].dtype != (index == 1 ? spec.inputs[0] : result).dtype)
      refuse(spec, "its operands mix precisions");
  }

  Gemm gemm = describe(spec);
  std::optional<LibraryCall> product = platform.plan(gemm);
  // cuBLASLt has no fused epilogue for some shapes.
  std::optional<CudaKernel> add_bias, relu;
  if (!product) {
    if (gemm.bias) add_bias.emplace(KernelSpec{"add", {}, {result, spec.inputs[2]}, {result}}, platform);
    const Attributes kind{{"kind", static_cast<int>(Activation::relu)}};
    if (gemm.relu) relu.emplace(KernelSpec{"activation", kind, {result}, {result}}, platform);
    gemm.bias = gemm.relu = false;
    product = platform.plan(gemm);
  }
  if (!product) refuse(spec, "cuBLASLt has no algorithm for it");

  return {[=, has_addend = spec.attributes.flag("addend")](const Launch& io) {
            void* c = io.out(0);
            void* addend = has_addend ? io.in(io.spec().inputs.size() - 1) : c;
            product->run({io.in(1), io.in(0), gemm.bias ? io.in(2) : nullptr, addend, c}, io.workspace(),
                         io.stream());
            if (add_bias) add_bias->run(io, {c, io.in(2), c, nullptr});
            if (relu) relu->run(io, {c, c, nullptr});
          },
          product->workspace_bytes};
}

}  // namespace

void add_matmul_kernels(Registry& registry) { registry.insert({"matmul", matmul}); }

}  // namespace trainrun::cuda
