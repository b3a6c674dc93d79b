#include <cudnn_frontend.h>

#include "kernels/cuda/nvidia/libraries.h"

namespace trainrun::cuda {
namespace {

namespace fe = cudnn_frontend;
using Graph = fe::graph::Graph;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

void check(cudnnStatus_t status, std::string_view doing) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw std::runtime_error(fmt::format("cuDNN failed {}: {}", doing, cudnnGetErrorString(status)));
}

fe::DataType_t type_of(DType dtype) {
  return dtype == DType::bf16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::FLOAT;
}

std::shared_ptr<Graph> new_graph(DType dtype) {
  auto graph = std::make_shared<Graph>();
  graph->set_io_data_type(type_of(dtype))
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  return graph;
}

// An operand's id is one more than its place in a call.
void describe(fe::graph::Tensor_attributes& tensor, int operand, const StridedTensor& layout) {
  tensor.set_uid(operand + 1)
      .set_name(fmt::format("operand{}", operand))
      .set_data_type(type_of(layout.dtype))
      .set_dim({layout.sizes.begin(), layout.sizes.end()})
      .set_stride({layout.strides.begin(), layout.strides.end()});
}

Tensor input(Graph& graph, int operand, const StridedTensor& layout) {
  fe::graph::Tensor_attributes tensor;
  describe(tensor, operand, layout);
  return graph.tensor(tensor);
}

void output(const Tensor& tensor, int operand, const StridedTensor& layout) {
  describe(tensor->set_output(true), operand, layout);
}

LibraryCall call_of(const std::shared_ptr<Graph>& graph, const Shared<cudnnHandle_t>& handle) {
  return {[=](const std::vector<void*>& operands, void* workspace, StreamHandle stream) {
            std::unordered_map<std::int64_t, void*> by_id;
            for (void* operand : operands) by_id.emplace(std::ssize(by_id) + 1, operand);
            check(cudnnSetStream(handle.get(), static_cast<cudaStream_t>(stream)), "to take a stream");
            fe::error_t status = graph->execute(handle.get(), by_id, workspace);
            if (status.is_bad()) throw std::runtime_error("cuDNN failed: " + status.get_message());
          },
          static_cast<std::size_t>(graph->get_workspace_size())};
}

std::optional<LibraryCall> build(const std::shared_ptr<Graph>& graph, const Shared<cudnnHandle_t>& handle,
                                 const std::vector<fe::NumericalNote_t>& barred, const char* what) {
  fe::error_t status = graph->validate();
  if (status.is_good()) status = graph->build_operation_graph(handle.get());
  if (status.is_good()) status = graph->create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK});
  if (status.is_good()) status = graph->deselect_numeric_notes(barred).check_support();
  if (status.is_good()) status = graph->build_plans();
  if (status.is_good()) return call_of(graph, handle);
  fmt::print(stderr, "warning: cuDNN declined {}: {}\n", what, status.get_message());
  return std::nullopt;
}

template <typename Attributes>
Attributes window(const Convolution& problem) {
  const auto pair = [](Extent2d extent) { return std::vector<std::int64_t>{extent.height, extent.width}; };
  Attributes attributes;
  attributes.set_padding(pair(problem.padding))
      .set_stride(pair(problem.stride))
      .set_dilation(pair(problem.dilation));
  return attributes;
}

}  // namespace

const Shared<cudnnHandle_t>& Cudnn::handle() {
  if (!handle_) {
    cudnnHandle_t made = nullptr;
    check(cudnnCreate(&made), "to start");
    handle_ = {made, cudnnDestroy};
  }
  return handle_;
}

// cuDNN infers the groups from the channels of x and of the weight.
std::optional<LibraryCall> Cudnn::plan(const Convolution& problem) {
  using enum Convolution::Operand;
  const DType dtype = problem.operands[kX].dtype;
  const auto graph = new_graph(dtype);
  const auto operand = [&](Convolution::Operand which) {
    return input(*graph, which, problem.operands[which]);
  };
  Tensor result;
  if (problem.written == kY) {
    result =
        graph->conv_fprop(operand(kX), operand(kWeight), window<fe::graph::Conv_fprop_attributes>(problem));
  } else if (problem.written == kX) {
    result =
        graph->conv_dgrad(operand(kY), operand(kWeight), window<fe::graph::Conv_dgrad_attributes>(problem));
  } else {
    result = graph->conv_wgrad(operand(kY), operand(kX), window<fe::graph::Conv_wgrad_attributes>(problem));
  }
  output(result, problem.written, problem.operands[problem.written]);

  std::vector barred{fe::NumericalNote_t::NONDETERMINISTIC, fe::NumericalNote_t::DOWN_CONVERT_INPUTS,
                     fe::NumericalNote_t::REDUCED_PRECISION_REDUCTION, fe::NumericalNote_t::WINOGRAD,
                     fe::NumericalNote_t::FFT};
  // In fp32, tensor cores mean TF32.
  if (dtype == DType::f32 && !tf32_) barred.push_back(fe::NumericalNote_t::TENSOR_CORE);
  return build(graph, handle(), barred, "a convolution");
}

std::optional<LibraryCall> Cudnn::plan(const FusedAttention& problem) {
  using enum FusedAttention::Operand;
  const auto [batch, heads, positions, head_size] = problem.queries.sizes;
  // There the front end pads with lengths from a temporary on the host, which a replay would read once freed.
  if (problem.backward && cudnnGetVersion() <= 91500 && problem.keys.sizes[2] % 128 != 0) return std::nullopt;
  const StridedTensor log_sums{
      DType::f32, {batch, heads, positions, 1}, {heads * positions, positions, 1, 1}};
  const auto graph = new_graph(DType::bf16);
  const Tensor q = input(*graph, kQ, problem.queries);
  const Tensor k = input(*graph, kK, problem.keys);
  const Tensor v = input(*graph, kV, problem.keys);
  if (problem.backward) {
    fe::graph::SDPA_backward_attributes attributes;
    attributes.set_attn_scale(problem.scale)
        .set_causal_mask(problem.causal)
        .set_deterministic_algorithm(true);
    const auto [dq, dk, dv] =
        graph->sdpa_backward(q, k, v, input(*graph, kY, problem.y), input(*graph, kDy, problem.y),
                             input(*graph, kLogSums, log_sums), attributes);
    output(dq, kDq, problem.queries);
    output(dk, kDk, problem.keys);
    output(dv, kDv, problem.keys);
  } else {
    fe::graph::SDPA_attributes attributes;
    attributes.set_attn_scale(problem.scale).set_causal_mask(problem.causal).set_generate_stats(true);
    const auto [y, statistics] = graph->sdpa(q, k, v, attributes);
    output(y, kY, problem.y);
    output(statistics, kLogSums, log_sums);
  }

  return build(graph, handle(), {}, "attention, which runs on a slower kernel instead");
}

}  // namespace trainrun::cuda
