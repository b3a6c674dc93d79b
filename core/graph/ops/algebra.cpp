// General ops, of which an imported model is made where no special one fits. They also work on weights, whose
// gradients are fp32 in either precision, so a gradient is never narrower than dy.
#include <algorithm>
#include <numeric>

#include "core/graph/autodiff.h"
#include "core/graph/op.h"
#include "kernels/algebra_geometry.h"
#include "kernels/pointwise_math.h"

namespace trainrun {
namespace {

TensorSpec gradient_spec(const Backward& b, int input) {
  const bool is_weight = (b.node.attributes.integer("weight_inputs") >> input & 1) != 0;
  const bool wide = is_weight || b.graph.spec(b.dy).dtype == DType::f32;
  return wide ? as_f32(b.input_spec(input)) : b.input_spec(input);
}

Attributes of_function(Function function) { return {{"function", static_cast<int>(function)}}; }

ValueId compute(Graph& graph, Function function, Values arguments, const TensorSpec& result) {
  return graph.emit_one("pointwise", std::move(arguments), of_function(function), result);
}

// A factor for each dimension of the only input, but the first and those in `used`.
std::vector<Factor> factors_outside(const TensorSpec& x, Range used) {
  std::vector<Factor> factors;
  for (int dim = 1; dim <= last_dimension(x); ++dim) {
    if (dim < used.begin || dim >= used.end) factors.push_back({"elements", x.shape[dim], {{dim}}, {{dim}}});
  }
  return factors;
}

Specs pointwise_shapes(const Attributes& attributes, const Specs& inputs) {
  Shape result;
  for (const TensorSpec& input : inputs) {
    if (input.dtype == DType::u8) continue;
    if (input.shape.size() > result.size())
      result.insert(result.begin(), input.shape.size() - result.size(), 1);
    auto extent = result.end() - std::ssize(input.shape);
    for (const std::int64_t own : input.shape) {
      if (own != *extent && own != 1 && *extent != 1)
        throw ShapeError("cannot combine shapes {} and {}", to_string(result), to_string(input.shape));
      *extent = std::max(*extent, own);
      ++extent;
    }
  }
  return {{static_cast<DType>(attributes.integer("dtype")), result}};
}

// Sums over the dimensions along which `target` was repeated.
ValueId sum_to(Graph& graph, ValueId value, const TensorSpec& target) {
  Shape shape = graph.spec(value).shape;
  Shape kept = target.shape;
  kept.insert(kept.begin(), shape.size() - kept.size(), 1);
  for (std::int64_t end = std::ssize(shape); end > 0; --end) {
    if (shape[end - 1] == kept[end - 1]) continue;
    std::int64_t begin = end;
    while (begin > 0 && kept[begin - 1] == 1) shape[--begin] = 1;
    value = begin == 0
                ? graph.emit_one("column_sum", {value}, {}, {target.dtype, shape})
                : graph.emit_one("reduce", {value}, {{"begin", begin}, {"end", end}}, {target.dtype, shape});
  }
  if (graph.spec(value).dtype != target.dtype)
    value = graph.emit_one("convert", {value}, {}, {target.dtype, shape});
  return shape == target.shape ? value : graph.view(value, target.shape);
}

ValueId pointwise_gradient(Backward& b, int input) {
  const auto function = static_cast<Function>(b.node.attributes.integer("function"));
  const bool is_step = function == Function::floor || function == Function::truncate ||
                       function == Function::equal || function == Function::less;
  if (is_step || (function == Function::select && input == 0) || (function == Function::first && input == 1))
    return kNone;
  const TensorSpec target = gradient_spec(b, input);
  const bool passes_on = function == Function::add || function == Function::first ||
                         (function == Function::subtract && input == 0);
  if (passes_on) return sum_to(b.graph, b.dy, target);

  // dy stands in for the arguments that the derivative does not read, which then need not be kept.
  Values operands;
  for (int index = 0; index < arity_of(function); ++index) {
    const bool unread = function == Function::subtract || (function == Function::select && index > 0) ||
                        (function == Function::multiply && index == input);
    operands.push_back(unread ? b.dy : b.input(index));
  }
  operands.push_back(b.dy);
  if (std::ssize(b.node.inputs) > arity_of(function)) operands.push_back(b.graph.batch);
  const ValueId each =
      b.graph.emit_one("pointwise", operands, of_function(function).set("gradient", input + 1),
                       {target.dtype, b.graph.spec(b.dy).shape});
  return sum_to(b.graph, each, target);
}

std::vector<Factor> pointwise_factors(const Attributes& attributes, const Specs& inputs) {
  const TensorSpec result = pointwise_shapes(attributes, inputs)[0];
  std::vector<Factor> factors = factors_outside(result, {});
  for (Factor& factor : factors) {
    factor.inputs.clear();
    for (const TensorSpec& input : inputs) {
      const int own = factor.outputs[0].dimension - last_dimension(result) + last_dimension(input);
      const bool spans = input.dtype != DType::u8 && own >= 0 && input.shape[own] == factor.units;
      factor.inputs.push_back({spans ? own : Cut::kWhole});
    }
  }
  return factors;
}

Specs convert_ids_shapes(const Attributes& /*attributes*/, const Specs& inputs) {
  return {{inputs[0].dtype == DType::i32 ? DType::f32 : DType::i32, inputs[0].shape}};
}

// Any change of `shape`, whose first extent may be -1 for what remains.
Specs view_shapes(const Attributes& attributes, const Specs& inputs) {
  Shape shape = attributes.integers("shape");
  if (shape.at(0) == -1) shape[0] = inputs[0].count() / -element_count(shape);
  if (element_count(shape) != inputs[0].count())
    throw ShapeError("cannot give {} the shape {}", to_string(inputs[0].shape), to_string(shape));
  return {{inputs[0].dtype, shape}};
}

// Two dimensions can be cut alike if as many elements' worth of dimensions come before each.
std::vector<Factor> view_factors(const Attributes& attributes, const Specs& inputs) {
  const Shape& from = inputs[0].shape;
  const Shape to = view_shapes(attributes, inputs)[0].shape;
  std::vector<Factor> factors;
  for (int in = 1; in < std::ssize(from); ++in) {
    for (int out = 1; out < std::ssize(to); ++out) {
      const std::int64_t units = std::gcd(from[in], to[out]);
      if (units > 1 && AroundDimension(from, in).outer == AroundDimension(to, out).outer)
        factors.push_back({"elements", units, {{in}}, {{out}}});
    }
  }
  return factors;
}

void split_view(Attributes& attributes, const Split& split) {
  Shape shape = attributes.integers("shape");
  std::int64_t& extent = shape[split.factor.outputs[0].dimension];
  extent = split.share_of(extent);
  attributes.set("shape", shape);
}

void expand_view(Graph& graph, Node node) {
  node.op = "reshape";
  graph.nodes.push_back(std::move(node));
}

// Dimension i of the result is dimension `order`[i] of the input.
Specs permute_shapes(const Attributes& attributes, const Specs& inputs) {
  TensorSpec result{inputs[0].dtype, {}};
  for (const std::int64_t dim : attributes.integers("order")) result.shape.push_back(inputs[0].shape.at(dim));
  return {result};
}

ValueId permute_gradient(Backward& b, int /*input*/) {
  const Shape order = b.node.attributes.integers("order");
  Shape inverse(order.size());
  for (std::int64_t dim = 0; dim < std::ssize(order); ++dim) inverse[order[dim]] = dim;
  return b.graph.add("permute", {b.dy}, {{"order", inverse}});
}

std::vector<Factor> permute_factors(const Attributes& attributes, const Specs& inputs) {
  std::vector<Factor> factors = factors_outside(permute_shapes(attributes, inputs)[0], {});
  for (Factor& factor : factors)
    factor.inputs[0].dimension = static_cast<int>(attributes.integers("order")[factor.outputs[0].dimension]);
  return factors;
}

void expand_permute(Graph& graph, Node node) {
  node.op = "pointwise";
  graph.nodes.push_back(std::move(node));
}

Specs remap_shapes(const Attributes& attributes, const Specs& inputs) {
  TensorSpec result = inputs[0];
  result.shape.at(attributes.integer("dimension")) = std::ssize(attributes.integers("starts")) - 1;
  return {result};
}

// The same with the sparse matrix transposed.
ValueId remap_gradient(Backward& b, int /*input*/) {
  const Attributes& forward = b.node.attributes;
  const Shape old_starts = forward.integers("starts");
  const Shape old_sources = forward.integers("sources");
  const std::vector<double> old_weights = forward.reals("weights");
  Shape starts(b.input_spec(0).shape[forward.integer("dimension")] + 1, 0);
  for (const std::int64_t source : old_sources) ++starts[source + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  Shape next = starts;
  Shape sources(old_sources.size());
  std::vector<double> weights(sources.size());
  for (std::int64_t place = 0; place + 1 < std::ssize(old_starts); ++place) {
    for (std::int64_t term = old_starts[place]; term < old_starts[place + 1]; ++term) {
      const std::int64_t slot = next[old_sources[term]]++;
      sources[slot] = place;
      weights[slot] = old_weights[term];
    }
  }
  return b.graph.add("remap", {b.dy},
                     forward.with("starts", starts).set("sources", sources).set("weights", weights));
}

std::vector<Factor> remap_factors(const Attributes& attributes, const Specs& inputs) {
  return factors_outside(inputs[0], {attributes.integer("dimension"), attributes.integer("dimension") + 1});
}

Specs reduce_shapes(const Attributes& attributes, const Specs& inputs) {
  TensorSpec result = inputs[0];
  for (auto dim = attributes.integer("begin"); dim < attributes.integer("end"); ++dim)
    result.shape.at(dim) = 1;
  return {result};
}

// Equal maxima share the gradient.
ValueId reduce_gradient(Backward& b, int /*input*/) {
  const TensorSpec whole = gradient_spec(b, 0);
  if (!b.node.attributes.flag("maximum")) return compute(b.graph, Function::copy, {b.dy}, whole);
  const ValueId is_maximum = compute(b.graph, Function::equal, {b.input(0), b.output(0)}, as_f32(whole));
  const ValueId maxima = b.graph.add("reduce", {is_maximum}, b.node.attributes.with("maximum", 0));
  const ValueId share = compute(b.graph, Function::divide, {b.dy, maxima}, as_f32(b.graph.spec(maxima)));
  return compute(b.graph, Function::multiply, {is_maximum, share}, whole);
}

std::vector<Factor> reduce_factors(const Attributes& attributes, const Specs& inputs) {
  return factors_outside(inputs[0], {attributes.integer("begin"), attributes.integer("end")});
}

// y (dy - sum of y dy)
ValueId softmax_gradient(Backward& b, int /*input*/) {
  const TensorSpec whole = gradient_spec(b, 0);
  const ValueId y = b.output(0);
  const ValueId products = compute(b.graph, Function::multiply, {y, b.dy}, as_f32(whole));
  const ValueId sums = sum_to(b.graph, products, as_f32(with_columns(whole, 1)));
  const ValueId centred = compute(b.graph, Function::subtract, {b.dy, sums}, as_f32(whole));
  return compute(b.graph, Function::multiply, {y, centred}, whole);
}

std::vector<Factor> softmax_factors(const Attributes& /*attributes*/, const Specs& inputs) {
  return factors_outside(inputs[0], {last_dimension(inputs[0]), last_dimension(inputs[0]) + 1});
}

// In a forward graph, a [..., m, k] times b [..., k, n], or [..., n, k] with `transpose_b`.
Specs batched_matmul_shapes(const Attributes& attributes, const Specs& inputs) {
  const BatchedMatmulGeometry g(inputs[0].shape, inputs[1].shape, attributes);
  if (g.count * g.k * g.n != inputs[1].count())
    throw ShapeError("cannot multiply {} by {}", to_string(inputs[0].shape), to_string(inputs[1].shape));
  return {with_columns(inputs[0], g.n)};
}

ValueId batched_matmul_gradient(Backward& b, int input) {
  const bool transposed = b.node.attributes.flag("transpose_b");
  const TensorSpec result = gradient_spec(b, input);
  if (input == 0)
    return b.graph.emit_one("batched_matmul", {b.dy, b.input(1)}, {{"transpose_b", transposed ? 0 : 1}},
                            result);
  const ValueId a = b.input(0);
  return b.graph.emit_one("batched_matmul", transposed ? Values{b.dy, a} : Values{a, b.dy},
                          {{"transpose_a", 1}}, result);
}

std::vector<Factor> batched_matmul_factors(const Attributes& /*attributes*/, const Specs& inputs) {
  std::vector<Factor> factors;
  for (int dim = 1; dim < last_dimension(inputs[0]) - 1; ++dim)
    factors.push_back({"attention heads", inputs[0].shape[dim], {{dim}, {dim}}, {{dim}}});
  return factors;
}

double batched_matmul_flops(const Attributes& /*attributes*/, const Specs& inputs, const Specs& outputs) {
  return 2.0 * static_cast<double>(outputs[0].count()) * static_cast<double>(inputs[0].columns());
}

}  // namespace

void add_algebra_ops(OpTable& table) {
  table["pointwise"] = {
      .shapes = pointwise_shapes, .gradient = pointwise_gradient, .factors = pointwise_factors};
  table["convert_ids"] = {.shapes = convert_ids_shapes};
  table["view"] = {.shapes = view_shapes,
                   .factors = view_factors,
                   .split = split_view,
                   .expand_before_autodiff = expand_view};
  table["permute"] = {.shapes = permute_shapes,
                      .gradient = permute_gradient,
                      .factors = permute_factors,
                      .expand_after_autodiff = expand_permute};
  table["remap"] = {.shapes = remap_shapes, .gradient = remap_gradient, .factors = remap_factors};
  table["reduce"] = {.shapes = reduce_shapes, .gradient = reduce_gradient, .factors = reduce_factors};
  table["softmax"] = {.shapes = same_as_first, .gradient = softmax_gradient, .factors = softmax_factors};
  table["batched_matmul"] = {.shapes = batched_matmul_shapes,
                             .gradient = batched_matmul_gradient,
                             .factors = batched_matmul_factors,
                             .flops = batched_matmul_flops};
  for (const char* name : {"pointwise", "permute", "remap", "reduce", "softmax"})
    table[name].takes_wide_gradient = true;
}

}  // namespace trainrun
