#include <png.h>

#include <csetjmp>
#include <new>

#include "core/base/error.h"
#include "core/io/image_codecs.h"

namespace trainrun {
namespace {

// libpng reports an error by a jump, so the functions that call it hold nothing that has a destructor.
class PngDecoder {
 public:
  explicit PngDecoder(std::string_view bytes)
      : rest_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;

  DecodedImage decode() {
    if (info_ == nullptr) throw std::bad_alloc();
    if (setjmp(png_jmpbuf(png_)) != 0) throw InputError("{}", message_);
    read_header();
    read_rows();
    put_on_white();
    return std::move(result_);
  }

 private:
  static constexpr std::int64_t kWithAlpha = 4;

  static void fail(png_structp png, png_const_charp message) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->message_ = message;
    png_longjmp(png, 1);
  }

  static void supply(png_structp png, png_bytep target, std::size_t count) {
    std::string_view& rest = static_cast<PngDecoder*>(png_get_io_ptr(png))->rest_;
    if (rest.copy(reinterpret_cast<char*>(target), count) < count)
      png_error(png, "the PNG file is truncated");
    rest.remove_prefix(count);
  }

  void read_header() {
    constexpr std::size_t kDeflateMaxRatio = 1032;
    png_set_read_fn(png_, this, supply);
    png_read_info(png_, info_);
    Image& image = result_.image;
    image.height = png_get_image_height(png_, info_);
    image.width = png_get_image_width(png_, info_);
    check_image_size(image.height, image.width);
    if (png_get_rowbytes(png_, info_) * image.height / kDeflateMaxRatio > rest_.size()) {
      png_error(png_, "the PNG file is truncated");
    }
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif) != 0) result_.exif.assign(exif, exif + size);
  }

  void read_rows() {
    png_set_expand(png_);
    png_set_scale_16(png_);
    png_set_gray_to_rgb(png_);
    png_set_add_alpha(png_, 0xFF, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    Image& image = result_.image;
    image.pixels.resize(image.height * image.width * kWithAlpha);
    for (std::int64_t row = 0; row < passes * image.height; ++row) {
      png_read_row(png_, &image.pixels[row % image.height * image.width * kWithAlpha], nullptr);
    }
  }

  void put_on_white() {
    std::vector<std::uint8_t>& pixels = result_.image.pixels;
    std::size_t kept = 0;
    for (std::size_t pixel = 0; pixel < pixels.size(); pixel += kWithAlpha) {
      const int alpha = pixels[pixel + Image::kChannels];
      for (std::size_t colour = 0; colour < Image::kChannels; ++colour) {
        pixels[kept++] = (pixels[pixel + colour] * alpha + 255 * (255 - alpha) + 127) / 255;
      }
    }
    pixels.resize(kept);
  }

  std::string_view rest_;
  std::string message_;
  png_structp png_;
  png_infop info_;
  DecodedImage result_;
};

}  // namespace

DecodedImage decode_png(std::string_view bytes) { return PngDecoder(bytes).decode(); }

}  // namespace trainrun
