#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>

// jpeglib.h needs <cstdio> before it, and jerror.h needs jpeglib.h.
#include <jpeglib.h>

#include <jerror.h>

#include "core/base/error.h"
#include "core/io/image_codecs.h"

namespace trainrun {
namespace {

// Each scan of a progressive file passes over the whole image; real files have about ten.
constexpr int kMaxScans = 500;

// libjpeg reports an error by a jump, so the functions that call it hold nothing that has a destructor.
class JpegDecoder {
 public:
  JpegDecoder() {
    jpeg_.err = jpeg_std_error(&errors_);
    errors_.error_exit = fail;
    errors_.emit_message = warn;
    progress_.progress_monitor = count_scans;
    jpeg_.client_data = this;
  }
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;

  DecodedImage decode(std::string_view bytes, std::int64_t enough_pixels) {
    if (setjmp(on_error_) != 0) throw InputError("{}", message_.data());
    read_header(bytes);
    choose_output(enough_pixels);
    read_rows();
    return std::move(result_);
  }

 private:
  static JpegDecoder& owner(j_common_ptr jpeg) { return *static_cast<JpegDecoder*>(jpeg->client_data); }

  static void fail(j_common_ptr jpeg) {
    jpeg->err->format_message(jpeg, owner(jpeg).message_.data());
    std::longjmp(owner(jpeg).on_error_, 1);
  }

  // After these warnings, libjpeg would make up the missing pixels. The others are harmless, and common.
  static void warn(j_common_ptr jpeg, int /*level*/) {
    const int code = jpeg->err->msg_code;
    if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
        code == JWRN_MUST_RESYNC) {
      fail(jpeg);
    }
  }

  static void count_scans(j_common_ptr jpeg) {
    JpegDecoder& decoder = owner(jpeg);
    if (decoder.jpeg_.input_scan_number <= kMaxScans) return;
    std::snprintf(decoder.message_.data(), decoder.message_.size(), "it has more than %d scans", kMaxScans);
    std::longjmp(decoder.on_error_, 1);
  }

  void read_header(std::string_view bytes) {
    jpeg_create_decompress(&jpeg_);
    jpeg_.progress = &progress_;
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&jpeg_, TRUE);
    check_image_size(jpeg_.image_height, jpeg_.image_width);
    for (const auto* marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view content(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (content.starts_with(kExifMarker) && result_.exif.empty())
        result_.exif = content.substr(kExifMarker.size());
      if (content.starts_with("http://ns.adobe.com/xap/1.0/")) result_.xmp = content;
    }
  }

  void choose_output(std::int64_t enough_pixels) {
    jpeg_.out_color_space = jpeg_.num_components == 4 ? JCS_CMYK : JCS_RGB;
    const std::int64_t side = std::min(jpeg_.image_height, jpeg_.image_width);
    while (jpeg_.scale_denom < 8 && side / (2 * jpeg_.scale_denom) >= enough_pixels) jpeg_.scale_denom *= 2;
  }

  void read_rows() {
    jpeg_start_decompress(&jpeg_);
    Image& image = result_.image;
    image.height = jpeg_.output_height;
    image.width = jpeg_.output_width;
    // Reserved pages take no memory until rows really arrive.
    image.pixels.reserve(image.height * image.width * Image::kChannels);
    row_.resize(image.width * jpeg_.output_components);
    while (jpeg_.output_scanline < jpeg_.output_height) {
      std::uint8_t* row = row_.data();
      jpeg_read_scanlines(&jpeg_, &row, 1);
      if (jpeg_.out_color_space == JCS_CMYK) {
        append_inks();
      } else {
        image.pixels.insert(image.pixels.end(), row_.begin(), row_.end());
      }
    }
  }

  // Adobe's programs, and those that follow them, store how much light each ink leaves.
  void append_inks() {
    const auto light = [&](std::size_t i) { return jpeg_.saw_Adobe_marker ? row_[i] : 255 - row_[i]; };
    for (std::size_t pixel = 0; pixel < row_.size(); pixel += 4) {
      for (std::size_t colour = 0; colour < Image::kChannels; ++colour) {
        result_.image.pixels.push_back((light(pixel + colour) * light(pixel + 3) + 127) / 255);
      }
    }
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf on_error_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
  std::vector<std::uint8_t> row_;
  DecodedImage result_;
};

}  // namespace

DecodedImage decode_jpeg(std::string_view bytes, std::int64_t enough_pixels) {
  return JpegDecoder().decode(bytes, enough_pixels);
}

}  // namespace trainrun
