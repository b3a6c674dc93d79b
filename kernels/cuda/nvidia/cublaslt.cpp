#include "kernels/cuda/nvidia/libraries.h"

namespace trainrun::cuda {
namespace {

// What NVIDIA recommends for Hopper.
constexpr std::uint64_t kMostWorkspace = 32 << 20;
// What the kernel contract promises.
constexpr std::uint32_t kOperandAlignment = 16;

void check(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(fmt::format("cuBLASLt failed {}: {}", doing, cublasLtGetStatusString(status)));
}

template <typename Handle, typename... Parameters>
Shared<Handle> create(cublasStatus_t (*make)(Handle*, Parameters...), cublasStatus_t (*destroy)(Handle),
                      std::type_identity_t<Parameters>... arguments) {
  Handle handle = nullptr;
  check(make(&handle, arguments...), "to start");
  return {handle, destroy};
}

template <typename Value>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name, Value value) {
  check(cublasLtMatmulDescSetAttribute(operation, name, &value, sizeof value), "to describe a product");
}

template <typename Value>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t name, Value value) {
  check(cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof value), "to take a preference");
}

template <typename Value>
void set(cublasLtMatrixLayout_t matrix, cublasLtMatrixLayoutAttribute_t name, Value value) {
  check(cublasLtMatrixLayoutSetAttribute(matrix, name, &value, sizeof value), "to describe a matrix");
}

// A layout describes the matrix as it is stored, before any transposition.
Shared<cublasLtMatrixLayout_t> layout(DType dtype, std::int64_t batches, std::int64_t rows,
                                      std::int64_t columns, bool transposed) {
  if (transposed) std::swap(rows, columns);
  auto matrix = create(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy,
                       dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F, rows, columns, rows);
  if (batches > 1) {
    set(matrix.get(), CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batches));
    set(matrix.get(), CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, rows * columns);
  }
  return matrix;
}

Shared<cublasLtMatmulDesc_t> operation_for(const Gemm& gemm, bool tf32) {
  const bool fast = tf32 && gemm.factors == DType::f32;
  auto operation = create(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy,
                          fast ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F);
  set<std::int32_t>(operation.get(), CUBLASLT_MATMUL_DESC_TRANSA,
                    gemm.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<std::int32_t>(operation.get(), CUBLASLT_MATMUL_DESC_TRANSB,
                    gemm.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<std::uint32_t>(operation.get(), CUBLASLT_MATMUL_DESC_EPILOGUE,
                     gemm.bias ? (gemm.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS)
                               : (gemm.relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT));
  // The heuristic reads only the alignment from this pointer.
  if (gemm.bias)
    set(operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, reinterpret_cast<void*>(kOperandAlignment));
  return operation;
}

Shared<cublasLtMatmulPreference_t> preference_for(const Gemm& gemm) {
  auto preference = create(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
  set(preference.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspace);
  for (const auto operand :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(preference.get(), operand, kOperandAlignment);
  }
  // The other schemes would round partial sums to the result's type.
  if (gemm.result != DType::f32) {
    set<std::uint32_t>(preference.get(), CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                       CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  }
  return preference;
}

}  // namespace

// The heuristic's first choice is taken untimed, since timing could choose differently in the next run.
std::optional<LibraryCall> CublasLt::plan(const Gemm& gemm) {
  if (!handle_) handle_ = create(cublasLtCreate, cublasLtDestroy);
  const auto operation = operation_for(gemm, tf32_);
  const auto a = layout(gemm.factors, gemm.batches, gemm.m, gemm.k, gemm.transpose_a);
  const auto b = layout(gemm.factors, gemm.batches, gemm.k, gemm.n, gemm.transpose_b);
  const auto d = layout(gemm.result, gemm.batches, gemm.m, gemm.n, false);

  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(handle_.get(), operation.get(), a.get(), b.get(), d.get(), d.get(),
                                     preference_for(gemm).get(), 1, &choice, &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return std::nullopt;
  check(status, "to choose an algorithm");
  if (found == 0 || choice.state != CUBLAS_STATUS_SUCCESS) return std::nullopt;

  return LibraryCall{
      [=, handle = handle_](const std::vector<void*>& operands, void* workspace, StreamHandle stream) {
        const float alpha = 1;
        const float beta = gemm.adds ? 1 : 0;
        if (gemm.bias) set(operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands[2]);
        check(cublasLtMatmul(handle.get(), operation.get(), &alpha, operands[0], a.get(), operands[1],
                             b.get(), &beta, operands[3], d.get(), operands[4], d.get(), &choice.algo,
                             choice.workspaceSize > 0 ? workspace : nullptr, choice.workspaceSize,
                             static_cast<cudaStream_t>(stream)),
              "to multiply");
      },
      choice.workspaceSize};
}

}  // namespace trainrun::cuda
