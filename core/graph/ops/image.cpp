#include <algorithm>

#include "core/graph/autodiff.h"
#include "core/graph/op.h"
#include "kernels/geometry.h"

namespace trainrun {
namespace {

TensorSpec slide_window(const TensorSpec& image, const Attributes& attributes, std::int64_t channels) {
  const WindowGeometry g(image.shape, attributes);
  if (g.output.height < 1 || g.output.width < 1) {
    throw ShapeError("has a window of {}x{} that does not fit its input of {}x{}", g.kernel.height,
                     g.kernel.width, g.input.height, g.input.width);
  }
  return {image.dtype, {g.batch, g.output.height, g.output.width, channels}};
}

Specs conv_shapes(const Attributes& attributes, const Specs& inputs) {
  const std::int64_t groups = attributes.integer("groups");
  const Shape& weight = inputs[1].shape;
  if (weight.at(1) * groups != inputs[0].columns() || weight[0] % groups != 0) {
    throw ShapeError("cannot map {} channels to {} in {} groups", inputs[0].columns(), weight[0], groups);
  }
  return {slide_window(inputs[0], attributes, weight[0])};
}

ValueId conv_gradient(Backward& b, int input) {
  if (input == 0)
    return b.graph.emit_one("conv2d_input_grad", {b.dy, b.input(1)}, b.node.attributes, b.input_spec(0));
  return b.graph.emit_one("conv2d_weight_grad", {b.dy, b.input(0)}, b.node.attributes,
                          as_f32(b.input_spec(1)));
}

std::vector<Factor> conv_factors(const Attributes& attributes, const Specs& inputs) {
  const std::int64_t groups = attributes.integer("groups");
  if (groups > 1) return {{"groups", groups, {{3}, {0}}, {{3}}}};
  return {{"outputs", inputs[1].shape[0], {{}, {0}}, {{3}}},
          {"inputs", inputs[0].columns(), {{3}, {1}}, {{Cut::kPartialSum}}}};
}

void split_conv(Attributes& attributes, const Split& split) {
  if (split.factor.name == "groups") attributes.set("groups", split.share_of(split.factor.units));
}

double conv_flops(const Attributes& /*attributes*/, const Specs& inputs, const Specs& outputs) {
  return 2.0 * static_cast<double>(outputs[0].rows()) * static_cast<double>(inputs[1].count());
}

Specs pool_shapes(const Attributes& attributes, const Specs& inputs) {
  return {slide_window(inputs[0], attributes, inputs[0].columns())};
}

ValueId pool_gradient(Backward& b, int /*input*/) {
  const Values operands =
      b.node.attributes.flag("average") ? Values{b.dy} : Values{b.dy, b.input(0), b.output(0)};
  return b.graph.emit_one("pool_grad", operands, b.node.attributes, b.input_spec(0));
}

std::vector<Factor> pool_factors(const Attributes& /*attributes*/, const Specs& inputs) {
  return {{"channels", inputs[0].columns(), {{3}}, {{3}}}};
}

// Moves the channels from just after the batch to the end, or with `to_front` the other way.
Specs transpose_shapes(const Attributes& attributes, const Specs& inputs) {
  TensorSpec result = inputs[0];
  Shape& shape = result.shape;
  std::rotate(shape.begin() + 1, attributes.flag("to_front") ? shape.end() - 1 : shape.begin() + 2,
              shape.end());
  return {result};
}

ValueId transpose_gradient(Backward& b, int /*input*/) {
  return b.graph.add("transpose", {b.dy}, {{"to_front", b.node.attributes.flag("to_front") ? 0 : 1}});
}

std::vector<Factor> transpose_factors(const Attributes& attributes, const Specs& inputs) {
  const int last = last_dimension(inputs[0]);
  const int from = attributes.flag("to_front") ? last : 1;
  return {{"channels", inputs[0].shape[from], {{from}}, {{last + 1 - from}}}};
}

void expand_transpose(Graph& graph, Node node) {
  const TensorSpec& x = graph.spec(node.inputs[0]);
  const std::int64_t per_sample = x.count() / x.shape[0];
  const std::int64_t rows = node.attributes.flag("to_front") ? per_sample / x.columns() : x.shape[1];
  node.attributes = {{"rows", rows}};
  if (rows == 1 || rows == per_sample) node.op = "reshape";
  graph.nodes.push_back(std::move(node));
}

}  // namespace

void add_image_ops(OpTable& table) {
  table["conv2d"] = {.shapes = conv_shapes,
                     .gradient = conv_gradient,
                     .factors = conv_factors,
                     .split = split_conv,
                     .flops = conv_flops,
                     .takes_bias = true};
  table["conv2d_weight_grad"] = {.accumulates = true};
  table["pool"] = {.shapes = pool_shapes, .gradient = pool_gradient, .factors = pool_factors};
  table["transpose"] = {.shapes = transpose_shapes,
                        .gradient = transpose_gradient,
                        .factors = transpose_factors,
                        .expand_after_autodiff = expand_transpose};
}

}  // namespace trainrun
