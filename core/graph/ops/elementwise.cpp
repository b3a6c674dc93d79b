#include <algorithm>

#include "core/graph/autodiff.h"
#include "core/graph/op.h"
#include "kernels/step_state.h"

namespace trainrun {
namespace {

// Any dimension but the batch can be cut. Operands line up at their last dimension; the batch state is whole.
std::vector<Factor> elementwise_factors(const Attributes& /*attributes*/, const Specs& inputs) {
  std::vector<Factor> factors;
  for (int dim = 1; dim <= last_dimension(inputs[0]); ++dim) {
    Factor factor{"elements", inputs[0].shape[dim], {}, {{dim}}};
    for (const TensorSpec& input : inputs) {
      const int own = dim - last_dimension(inputs[0]) + last_dimension(input);
      factor.inputs.push_back({own >= 0 && input.dtype != DType::u8 ? own : Cut::kWhole});
    }
    factors.push_back(std::move(factor));
  }
  return factors;
}

Specs broadcast_shapes(const Attributes& /*attributes*/, const Specs& inputs) {
  const Shape& a = inputs[0].shape;
  const Shape& b = inputs[1].shape;
  if (b.size() > a.size() || !std::equal(b.rbegin(), b.rend(), a.rbegin()) ||
      inputs[0].dtype != inputs[1].dtype) {
    throw ShapeError("cannot combine shapes {} and {}", to_string(a), to_string(b));
  }
  return {inputs[0]};
}

ValueId add_gradient(Backward& b, int input) {
  const TensorSpec operand = b.input_spec(input);
  if (operand.shape == b.input_spec(0).shape) return b.dy;
  // A bias's gradient is a weight gradient, and so fp32.
  return b.graph.emit_one("column_sum", {b.dy}, {}, operand.shape.size() == 1 ? as_f32(operand) : operand);
}

ValueId activation_gradient(Backward& b, int /*input*/) {
  // ReLU's output has the sign of its input, which then need not be kept.
  const bool is_relu = static_cast<Activation>(b.node.attributes.integer("kind")) == Activation::relu;
  return b.graph.emit_one("activation_grad", {b.dy, is_relu ? b.output(0) : b.input(0)}, b.node.attributes,
                          b.input_spec(0));
}

ValueId swiglu_gradient(Backward& b, int input) {
  if (b.shared.empty()) {
    b.shared =
        b.graph.emit("swiglu_grad", {b.dy, b.input(0), b.input(1)}, {}, {b.input_spec(0), b.input_spec(1)});
  }
  return b.shared[input];
}

ValueId dropout_gradient(Backward& b, int /*input*/) {
  return b.graph.add("dropout", {b.dy, b.input(1)}, b.node.attributes);
}

void split_dropout(Attributes& attributes, const Split& split) {
  const int dim = split.factor.outputs[0].dimension;
  Shape origin = attributes.integers("origin");
  if (origin[dim] != 0) throw ShapeError("a dropout cannot be split twice along one dimension");
  origin[dim] = split.first_of(attributes.integers("whole_shape")[dim]);
  attributes.set("origin", origin);
}

Specs convert_shapes(const Attributes& attributes, const Specs& inputs) {
  return {{static_cast<DType>(attributes.integer("dtype")), inputs[0].shape}};
}

// Keeps the batch dimension. Without `sample_shape`, flattens the rest.
Specs reshape_shapes(const Attributes& attributes, const Specs& inputs) {
  const std::int64_t per_sample = inputs[0].count() / inputs[0].shape[0];
  Shape shape = attributes.integers("sample_shape");
  if (shape.empty()) shape = {per_sample};
  if (element_count(shape) != per_sample) {
    throw ShapeError("cannot give samples of {} the shape {}", to_string(inputs[0].shape), to_string(shape));
  }
  shape.insert(shape.begin(), inputs[0].shape[0]);
  return {{inputs[0].dtype, shape}};
}

ValueId reshape_gradient(Backward& b, int /*input*/) { return b.graph.view(b.dy, b.input_spec(0).shape); }

std::vector<Factor> reshape_factors(const Attributes& attributes, const Specs& inputs) {
  if (!attributes.integers("sample_shape").empty() || inputs[0].shape.size() < 2) return {};
  return {{"elements", inputs[0].shape[1], {{1}}, {{1}}}};
}

Specs narrow_shapes(const Attributes& attributes, const Specs& inputs) {
  TensorSpec slab = inputs[0];
  slab.shape.at(attributes.integer("dimension")) = attributes.integer("length");
  // The kernel copies bytes, so this reads the numbers that a sample keeps beside its ids.
  if (attributes.flag("as_f32")) slab.dtype = DType::f32;
  return {slab};
}

ValueId narrow_gradient(Backward& b, int /*input*/) {
  return b.graph.emit_one("widen", {b.dy}, b.node.attributes, b.input_spec(0));
}

}  // namespace

void add_elementwise_ops(OpTable& table) {
  table["add"] = {
      .shapes = broadcast_shapes, .gradient = add_gradient, .factors = elementwise_factors, .in_place = true};
  table["activation"] = {.shapes = same_as_first,
                         .gradient = activation_gradient,
                         .factors = elementwise_factors,
                         .in_place = true};
  table["activation_grad"] = {.in_place = true};
  table["swiglu"] = {.shapes = broadcast_shapes, .gradient = swiglu_gradient, .factors = elementwise_factors};
  table["dropout"] = {.shapes = same_as_first,
                      .gradient = dropout_gradient,
                      .factors = elementwise_factors,
                      .split = split_dropout,
                      .in_place = true};
  table["column_sum"] = {.accumulates = true};
  table["convert"] = {.shapes = convert_shapes};
  table["reshape"] = {.shapes = reshape_shapes, .gradient = reshape_gradient, .factors = reshape_factors};
  table["narrow"] = {.shapes = narrow_shapes, .gradient = narrow_gradient};
  for (const char* name : {"add", "reshape"}) table[name].takes_wide_gradient = true;
}

}  // namespace trainrun
