// The ops of HostOp. The inputs end with the batch, and for the gradient with dy and the batch.
#include "core/graph/autodiff.h"
#include "core/graph/op.h"

namespace trainrun {
namespace {

Specs host_shapes(const Attributes& attributes, const Specs& inputs) {
  Shape shape = attributes.integers("sample_shape");
  shape.insert(shape.begin(), inputs[attributes.integer("sample_input")].shape[0]);
  return {{static_cast<DType>(attributes.integer("dtype")), shape}};
}

ValueId host_gradient(Backward& b, int input) {
  if (b.shared.empty()) {
    Values operands;
    Specs gradients;
    for (int index = 0; index + 1 < std::ssize(b.node.inputs); ++index) {
      operands.push_back(b.input(index));
      const bool is_weight = (b.node.attributes.integer("weight_inputs") >> index & 1) != 0;
      gradients.push_back(is_weight ? as_f32(b.input_spec(index)) : b.input_spec(index));
    }
    operands.insert(operands.end(), {b.dy, b.graph.batch});
    b.shared = b.graph.emit("host_grad", operands, b.node.attributes, gradients);
  }
  return b.shared[input];
}

}  // namespace

void add_host_ops(OpTable& table) {
  table["host"] = {.shapes = host_shapes, .gradient = host_gradient, .runs_on_host = true};
  table["host_grad"] = {.runs_on_host = true};
}

}  // namespace trainrun
