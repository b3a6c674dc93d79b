#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kernels/tensor_spec.h"

namespace trainrun {

enum class ElementType : std::uint8_t { u8, i8, u16, i16, u32, i32, u64, i64, f16, bf16, f32, f64 };

// How a file stores a number.
struct ElementFormat {
  ElementType type = ElementType::f32;
  bool big_endian = false;

  std::size_t size() const;
  // `source` need not be aligned.
  void convert(const char* source, std::size_t count, float* target) const;
  void convert(const char* source, std::size_t count, double* target) const;
  // Nothing if an extent is negative, or if the size would not fit in 63 bits.
  std::optional<std::size_t> bytes_for(const Shape& shape) const;
};

}  // namespace trainrun
