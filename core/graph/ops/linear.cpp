#include "core/graph/autodiff.h"
#include "core/graph/op.h"
#include "kernels/geometry.h"

namespace trainrun {
namespace {

// In a forward graph, matmul is x [..., in] times a weight [in, out], or [out, in] with `transpose_b`.
Specs matmul_shapes(const Attributes& attributes, const Specs& inputs) {
  const MatmulGeometry size(inputs[0], inputs[1], attributes);
  if (size.k * size.n != inputs[1].count() || inputs[1].shape.size() != 2) {
    throw ShapeError("cannot multiply {} by the weight {}", to_string(inputs[0].shape),
                     to_string(inputs[1].shape));
  }
  return {with_columns(inputs[0], size.n)};
}

ValueId matmul_gradient(Backward& b, int input) {
  const bool transposed = b.node.attributes.flag("transpose_b");
  if (input == 0) {
    return b.graph.emit_one("matmul", {b.dy, b.input(1)}, {{"transpose_b", transposed ? 0 : 1}},
                            b.input_spec(0));
  }
  const ValueId x = b.input(0);
  return b.graph.emit_one("matmul", transposed ? Values{b.dy, x} : Values{x, b.dy}, {{"transpose_a", 1}},
                          as_f32(b.input_spec(1)));
}

std::vector<Factor> matmul_factors(const Attributes& attributes, const Specs& inputs) {
  const int last = last_dimension(inputs[0]);
  const int out = attributes.flag("transpose_b") ? 0 : 1;
  std::vector<Factor> factors{{"outputs", inputs[1].shape[out], {{}, {out}}, {{last}}},
                              {"inputs", inputs[0].columns(), {{last}, {1 - out}}, {{Cut::kPartialSum}}}};
  for (int dim = 1; dim < last; ++dim)
    factors.push_back({"positions", inputs[0].shape[dim], {{dim}, {}}, {{dim}}});
  return factors;
}

double matmul_flops(const Attributes& attributes, const Specs& inputs, const Specs& outputs) {
  return 2.0 * static_cast<double>(outputs[0].count()) *
         static_cast<double>(MatmulGeometry(inputs[0], inputs[1], attributes).k);
}

Specs embedding_shapes(const Attributes& /*attributes*/, const Specs& inputs) {
  if (inputs[0].dtype != DType::i32) throw ShapeError("needs ids, so it must be the first layer");
  Shape shape = inputs[0].shape;
  shape.push_back(inputs[1].columns());
  return {{inputs[1].dtype, shape}};
}

ValueId embedding_gradient(Backward& b, int /*input*/) {
  return b.graph.emit_one("embedding_grad", {b.dy, b.input(0)}, b.node.attributes, as_f32(b.input_spec(1)));
}

std::vector<Factor> embedding_factors(const Attributes& attributes, const Specs& inputs) {
  // A table of positions is small, and not worth a collective.
  if (attributes.flag("of_positions")) return {};
  return {{"vocabulary", inputs[1].rows(), {{}, {0}}, {{Cut::kPartialSum}}}};
}

void split_embedding(Attributes& attributes, const Split& split) {
  attributes.set("first_id", attributes.integer("first_id") + split.first_of(split.factor.units));
}

}  // namespace

void add_linear_ops(OpTable& table) {
  table["matmul"] = {.shapes = matmul_shapes,
                     .gradient = matmul_gradient,
                     .factors = matmul_factors,
                     .flops = matmul_flops,
                     .accumulates = true,
                     .takes_addend = true,
                     .takes_bias = true};
  table["embedding"] = {.shapes = embedding_shapes,
                        .gradient = embedding_gradient,
                        .factors = embedding_factors,
                        .split = split_embedding};
  table["embedding_grad"] = {.accumulates = true};
}

}  // namespace trainrun
