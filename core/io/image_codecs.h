#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/io/image.h"

// The decoders behind read_image. Their InputErrors give only the cause.
namespace trainrun {

struct DecodedImage {
  Image image;
  std::string exif;  // from its TIFF header on; empty if there is none
  std::string xmp;
};

inline constexpr std::string_view kExifMarker{"Exif\0\0", 6};

DecodedImage decode_jpeg(std::string_view bytes, std::int64_t enough_pixels);
DecodedImage decode_png(std::string_view bytes, bool plain);

// Throws if an image of this size is beyond the limit.
void check_image_size(std::int64_t height, std::int64_t width);

}  // namespace trainrun
