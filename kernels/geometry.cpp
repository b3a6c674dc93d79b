#include "kernels/geometry.h"

#include <cmath>

namespace trainrun {
namespace {

Extent2d extent_of(const Attributes& attributes, std::string_view name, std::int64_t fallback) {
  const std::vector<std::int64_t> pair = attributes.integers(name);
  return pair.empty() ? Extent2d{fallback, fallback} : Extent2d{pair.at(0), pair.at(1)};
}

std::int64_t positions(std::int64_t input, std::int64_t kernel, std::int64_t stride, std::int64_t padding,
                       std::int64_t dilation) {
  const std::int64_t slack = input + 2 * padding - dilation * (kernel - 1) - 1;
  return slack < 0 ? 0 : slack / stride + 1;
}

}  // namespace

MatmulGeometry::MatmulGeometry(const TensorSpec& a, const TensorSpec& b, const Attributes& attributes)
    : transpose_a(attributes.flag("transpose_a")),
      transpose_b(attributes.flag("transpose_b")),
      m(transpose_a ? a.columns() : a.rows()),
      n(transpose_b ? b.rows() : b.columns()),
      k(transpose_a ? a.rows() : a.columns()) {}

WindowGeometry::WindowGeometry(const Shape& image, const Attributes& attributes)
    : batch(image.at(0)),
      channels(image.at(3)),
      input{image[1], image[2]},
      kernel(extent_of(attributes, "kernel", 1)),
      stride(extent_of(attributes, "stride", 1)),
      padding(extent_of(attributes, "padding", 0)),
      dilation(extent_of(attributes, "dilation", 1)),
      output{positions(input.height, kernel.height, stride.height, padding.height, dilation.height),
             positions(input.width, kernel.width, stride.width, padding.width, dilation.width)} {}

AttentionGeometry::AttentionGeometry(const KernelSpec& spec)
    : packed(spec.attributes.flag("packed")),
      causal(spec.attributes.flag("causal")),
      batch(spec.inputs.at(0).shape.at(0)),
      queries(spec.inputs[0].shape.at(1)),
      keys(spec.inputs.at(packed ? 0 : 1).shape.at(1)),
      heads(spec.attributes.integer("heads")),
      kv_heads(spec.attributes.integer("kv_heads")),
      head_size(spec.inputs[0].columns() / (packed ? heads + 2 * kv_heads : heads)),
      query_stride(spec.inputs[0].columns()),
      kv_stride(spec.inputs[packed ? 0 : 1].columns()),
      key_offset(packed ? heads * head_size : 0),
      value_offset(packed ? (heads + kv_heads) * head_size : 0),
      scale(static_cast<float>(1 / std::sqrt(static_cast<double>(head_size)))),
      first_head(spec.attributes.integer("first_head")),
      whole_heads(spec.attributes.integer("whole_heads")) {}

AroundDimension::AroundDimension(const Shape& shape, std::int64_t dimension) : extent(shape.at(dimension)) {
  for (std::int64_t dim = 0; dim < dimension; ++dim) outer *= shape[dim];
  for (std::size_t dim = dimension + 1; dim < shape.size(); ++dim) inner *= shape[dim];
}

}  // namespace trainrun
