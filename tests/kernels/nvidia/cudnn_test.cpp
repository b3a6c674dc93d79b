// cuDNN can plan for a GPU that is only described to it. So the real library sees every convolution and
// attention of the op tests, as far as the point where it would load a kernel.

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <array>

#include "kernels/cuda/cuda_kernel.h"
#include "kernels/cuda/nvidia/libraries.h"
#include "tests/kernels/cases/op_case.h"

namespace {

constexpr std::string_view kH100 = R"({"deviceVer": 900, "multiProcessorCount": 132, "warpSize": 32,
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024,
  "maxRegistersPerSM": 65536, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxBlockSize": [1024, 1024, 64],
  "maxThreadsPerSM": 2048, "regsPerBlock": 65536, "totalGlobalMem": 85000000000, "smClockRateKHz": 1980000,
  "l2CacheSize": 52428800, "memClockRateKHz": 2619000, "maxGridSize": [2147483647, 65535, 65535],
  "supportCoopLaunch": 1, "pciDeviceId": 0, "isTccDriver": 0, "cudaDeviceId": 0, "driverVer": 13000,
  "deviceName": "H100"})";

// Whether a kernel was compiled at run time, and lacked only a driver to load it.
bool compiled = false;

template <typename Function>
Function* real(Function* /*stand_in*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

cudnnBackendDescriptor_t described_gpu() {
  static auto* const gpu = [] {
    cudnnBackendDescriptor_t made = nullptr;
    cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &made);
    cudnnBackendSetAttribute(made, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, kH100.size(),
                             kH100.data());
    EXPECT_EQ(cudnnBackendFinalize(made), CUDNN_STATUS_SUCCESS);
    return made;
  }();
  return gpu;
}

}  // namespace

cudaError_t cudaGetDevice(int* /*device*/) { return cudaSuccess; }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {.major = 9};
  return cudaSuccess;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = reinterpret_cast<cudnnHandle_t>(&compiled);
  return CUDNN_STATUS_SUCCESS;
}
cudnnStatus_t cudnnDestroy(cudnnHandle_t /*handle*/) { return CUDNN_STATUS_SUCCESS; }

// The description takes the handle's place.
cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void* values) {
  const auto set = real(cudnnBackendSetAttribute, __func__);
  if (type == CUDNN_TYPE_HANDLE) return CUDNN_STATUS_SUCCESS;
  if (name == CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH) {
    cudnnBackendDescriptor_t gpu = described_gpu();
    set(descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &gpu);
  }
  return set(descriptor, name, type, count, values);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  // The front end would go on to compile every other engine.
  if (compiled) return CUDNN_STATUS_NOT_SUPPORTED;
  const cudnnStatus_t status = real(cudnnBackendFinalize, __func__)(descriptor);
  compiled = status == CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER;
  return status;
}

namespace trainrun::cuda {
namespace {

class PlanningOnly final : public Platform {
 public:
  Memory upload(const void* /*data*/, std::size_t /*bytes*/) override { return nullptr; }
  std::size_t workspace_budget() const override { return 0; }
  std::optional<LibraryCall> plan(const Gemm& /*problem*/) override { return std::nullopt; }
  std::optional<LibraryCall> plan(const Convolution& problem) override { return note(cudnn_.plan(problem)); }
  std::optional<LibraryCall> plan(const FusedAttention& problem) override {
    // Up to that version, such lengths are left to our own kernel.
    if (problem.backward && cudnnGetVersion() <= 91500 && problem.keys.sizes[2] % 128 != 0)
      return LibraryCall{};
    return note(cudnn_.plan(problem));
  }

  int asked = 0;
  int accepted = 0;

 private:
  LibraryCall note(const std::optional<LibraryCall>& call) {
    ++asked;
    if (std::exchange(compiled, false) || call) ++accepted;
    return {};
  }

  Cudnn cudnn_{false};
};

void expect_engines(DType precision, void (*add_cases)(testing::CaseTable&), std::string_view prefix) {
  if (cudnnGetVersion() < 90800) GTEST_SKIP() << "this cuDNN plans only for a GPU that it can see";
  // cuDNN compiles nothing unless it finds a driver library.
  ASSERT_NE(dlopen(TRAINRUN_DRIVER_STUB, RTLD_NOW), nullptr) << dlerror();
  testing::CaseTable table(precision, true);
  add_cases(table);
  PlanningOnly platform;
  for (const testing::OpCase& each : table.cases) {
    if (!each.name.starts_with(prefix)) continue;
    const CudaKernel kernel(each.spec(), platform);
    ASSERT_EQ(platform.accepted, platform.asked) << each.spec().to_string();
  }
  EXPECT_GE(platform.asked, 10);
}

TEST(Cudnn, HasADeterministicEngineForEachConvolution) {
  for (const DType precision : {DType::f32, DType::bf16})
    expect_engines(precision, testing::add_image_cases, "conv2d");
}

TEST(Cudnn, CompilesEachAttention) { expect_engines(DType::bf16, testing::add_sequence_cases, "attention"); }

}  // namespace
}  // namespace trainrun::cuda
