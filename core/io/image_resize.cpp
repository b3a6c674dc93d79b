#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "core/io/image.h"

namespace trainrun {
namespace {

// The source pixels that make one output pixel along an axis.
struct Taps {
  std::int64_t first = 0;
  std::vector<float> weights;
};

// A triangle filter that widens as the image shrinks, so that every source pixel counts.
std::vector<Taps> taps_along(std::int64_t source, std::int64_t output, double step) {
  const double radius = std::max(step, 1.0);
  const double margin = (static_cast<double>(source) - static_cast<double>(output) * step) / 2;
  std::vector<Taps> all(output);
  for (std::int64_t i = 0; i < output; ++i) {
    const double centre = margin + (static_cast<double>(i) + 0.5) * step;
    Taps& taps = all[i];
    taps.first = std::max<std::int64_t>(std::llround(centre - radius), 0);
    taps.weights.resize(std::min<std::int64_t>(std::llround(centre + radius), source) - taps.first);
    double distance = static_cast<double>(taps.first) + 0.5 - centre;
    float total = 0;
    for (float& weight : taps.weights) {
      weight = static_cast<float>(std::max(1 - std::abs(distance) / radius, 0.0));
      total += weight;
      distance += 1;
    }
    for (float& weight : taps.weights) weight /= total;
  }
  return all;
}

// At -O2, GCC vectorises only loops of a known length over memory that cannot overlap.
template <typename Value>
void add_scaled(const std::uint8_t* source, std::size_t count, float weight, float* sums) {
  constexpr std::size_t kBlock = 16;
  std::array<Value, kBlock> block;
  for (; count >= kBlock; count -= kBlock, source += sizeof block, sums += kBlock) {
    std::memcpy(block.data(), source, sizeof block);
    for (std::size_t i = 0; i < kBlock; ++i) sums[i] += weight * static_cast<float>(block[i]);
  }
  std::memcpy(block.data(), source, count * sizeof(Value));
  for (std::size_t i = 0; i < count; ++i) sums[i] += weight * static_cast<float>(block[i]);
}

}  // namespace

void resize_to_cover(const Image& image, std::int64_t channels, std::int64_t height, std::int64_t width,
                     float* target) {
  constexpr std::int64_t kColours = Image::kChannels;
  const double step = std::min(static_cast<double>(image.height) / static_cast<double>(height),
                               static_cast<double>(image.width) / static_cast<double>(width));
  const std::vector<Taps> rows = taps_along(image.height, height, step);
  const std::vector<Taps> columns = taps_along(image.width, width, step);
  const std::int64_t left = columns.front().first;
  std::vector<float> line((columns.back().first + std::ssize(columns.back().weights) - left) * kColours);

  for (const Taps& row : rows) {
    std::ranges::fill(line, 0.0F);
    for (std::int64_t tap = 0; tap < std::ssize(row.weights); ++tap) {
      const std::uint8_t* source =
          &image.pixels[((row.first + tap) * image.width + left) * kColours * image.value_bytes];
      if (image.value_bytes == 1) {
        add_scaled<std::uint8_t>(source, line.size(), row.weights[tap], line.data());
      } else {
        add_scaled<std::uint16_t>(source, line.size(), row.weights[tap] * (255.0F / 65535), line.data());
      }
    }
    for (const Taps& column : columns) {
      float red = 0;
      float green = 0;
      float blue = 0;
      const float* pixel = &line[(column.first - left) * kColours];
      for (const float weight : column.weights) {
        red += weight * pixel[0];
        green += weight * pixel[1];
        blue += weight * pixel[2];
        pixel += kColours;
      }
      if (channels == 1) {
        *target = 0.299F * red + 0.587F * green + 0.114F * blue;  // ITU-R BT.601
      } else {
        target[0] = red;
        target[height * width] = green;
        target[2 * height * width] = blue;
      }
      ++target;
    }
  }
}

}  // namespace trainrun
