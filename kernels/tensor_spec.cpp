#include "kernels/tensor_spec.h"

#include <algorithm>
#include <array>

namespace trainrun {
namespace {

struct DTypeFacts {
  std::string_view name;
  std::size_t size;
};

constexpr std::array<DTypeFacts, 5> kDTypes{{{"f32", 4}, {"bf16", 2}, {"i32", 4}, {"f64", 8}, {"u8", 1}}};

}  // namespace

std::size_t size_of(DType dtype) { return kDTypes.at(static_cast<std::size_t>(dtype)).size; }

std::string_view name_of(DType dtype) { return kDTypes.at(static_cast<std::size_t>(dtype)).name; }

std::int64_t element_count(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  return count;
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t extent : shape) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(extent);
  }
  return text + "]";
}

Range even_part(std::int64_t count, std::int64_t parts, std::int64_t index) {
  const auto start = [&](std::int64_t part) {
    return part * (count / parts) + std::min(part, count % parts);
  };
  return {start(index), start(index + 1)};
}

}  // namespace trainrun
