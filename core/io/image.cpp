#include "core/io/image.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <memory>

#include "core/base/error.h"
#include "core/io/file.h"
#include "core/io/image_codecs.h"

namespace trainrun {
namespace {

constexpr std::int64_t kMaxPixels = 1 << 28;
constexpr std::size_t kMaxFileBytes = 1 << 30;
constexpr int kUpright = 1;

int orientation_in(const std::string& exif) {
  if (exif.empty()) return kUpright;
  const std::string block = std::string(kExifMarker) + exif;
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(block.data()), block.size()),
      exif_data_unref);
  const ExifEntry* entry =
      data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return kUpright;
  return exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
}

Image turn_upright(Image stored, int orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  const bool transposed = orientation >= 5;
  const bool columns_reversed = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool rows_reversed = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image upright{transposed ? stored.width : stored.height, transposed ? stored.height : stored.width,
                std::vector<std::uint8_t>(stored.pixels.size())};
  const std::uint8_t* pixel = stored.pixels.data();
  for (std::int64_t row = 0; row < stored.height; ++row) {
    for (std::int64_t column = 0; column < stored.width; ++column, pixel += Image::kChannels) {
      const std::int64_t y = rows_reversed ? stored.height - 1 - row : row;
      const std::int64_t x = columns_reversed ? stored.width - 1 - column : column;
      const std::int64_t place = transposed ? x * upright.width + y : y * upright.width + x;
      std::copy_n(pixel, Image::kChannels, &upright.pixels[place * Image::kChannels]);
    }
  }
  return upright;
}

DecodedImage decode(std::string_view bytes, std::int64_t enough_pixels) {
  if (bytes.starts_with("\xFF\xD8")) return decode_jpeg(bytes, enough_pixels);
  if (bytes.starts_with("\x89PNG")) return decode_png(bytes);
  throw InputError("{}", bytes.empty() ? "the file is empty" : "its content is neither JPEG nor PNG");
}

}  // namespace

void check_image_size(std::int64_t height, std::int64_t width) {
  if (height * width > kMaxPixels) {
    throw InputError("it claims {} x {} pixels, and the limit is {} in all", width, height, kMaxPixels);
  }
}

Image read_image(const std::filesystem::path& path, std::int64_t enough_pixels) {
  const std::string bytes = read_file(path, kMaxFileBytes);
  try {
    DecodedImage decoded = decode(bytes, enough_pixels);
    return turn_upright(std::move(decoded.image), orientation_in(decoded.exif));
  } catch (const InputError& cause) {
    throw InputError("{}: cannot read the image: {}. Replace or remove the file.", path.string(),
                     cause.what());
  }
}

}  // namespace trainrun
