#include "core/io/array_file.h"

#include <atomic>
#include <cstring>

#include "core/base/error.h"
#include "core/base/hash.h"

namespace trainrun {

std::size_t ArrayLayout::bytes(const std::string& source) const {
  if (const auto size = element.bytes_for(shape)) return *size;
  throw InputError("{}: its header claims the impossible shape {}, so the file is corrupt.", source,
                   to_string(shape));
}

void ArrayLayout::expect_bytes(const std::string& source, std::size_t present) const {
  const std::size_t needed = bytes(source);
  if (present < needed) {
    throw InputError(
        "{}: is truncated: the shape {} in its header needs {} bytes of values, but it holds {}. "
        "Download or save the file again.",
        source, to_string(shape), needed, present);
  }
  if (present > needed) {
    throw InputError(
        "{}: holds more than the {} bytes of values that the shape {} in its header describes. "
        "Save it again as a single array.",
        source, needed, to_string(shape));
  }
}

struct ArrayFile::Watch {
  std::unique_ptr<InputFile> file;
  std::uint64_t fingerprint = 0;
  std::atomic<std::int64_t> written_at;
};

ArrayFile::ArrayFile(std::string source, ArrayLayout layout, MappedBytes values,
                     std::unique_ptr<InputFile> file)
    : source_(std::move(source)), layout_(std::move(layout)), values_(std::move(values)) {
  if (layout_.shape.empty()) {
    throw InputError("{}: holds a single number. Save an array whose first dimension counts samples.",
                     source_);
  }
  layout_.expect_bytes(source_, values_.bytes.size());
  row_elements_ = element_count(row_shape());
  if (!file) return;
  watch_ = std::make_shared<Watch>();
  watch_->written_at = file->present_state().written_at;
  watch_->fingerprint = fingerprint();
  watch_->file = std::move(file);
}

void ArrayFile::expect_unchanged() const {
  if (!watch_) return;
  const InputFile::State now = watch_->file->present_state();
  // The size comes first, since reading a mapping beyond the end of its file kills the process.
  if (now.size == watch_->file->size() &&
      (now.written_at == watch_->written_at || fingerprint() == watch_->fingerprint)) {
    watch_->written_at = now.written_at;
    return;
  }
  throw InputError(
      "{}: was rewritten while the job was reading it. Save new data under another name, or start again.",
      source_);
}

const char* ArrayFile::row_bytes(std::int64_t row) const {
  const auto size = static_cast<std::int64_t>(layout_.element.size());
  if (!layout_.column_major) return values_.bytes.data() + row * row_elements_ * size;

  thread_local std::string gathered;
  gathered.resize(row_elements_ * size);
  for (std::int64_t element = 0; element < row_elements_; ++element) {
    // The element's coordinates come off last first, which is the order in which they nest in the file.
    std::int64_t rest = element;
    std::int64_t stored = 0;
    for (std::size_t axis = layout_.shape.size() - 1; axis > 0; --axis) {
      stored = stored * layout_.shape[axis] + rest % layout_.shape[axis];
      rest /= layout_.shape[axis];
    }
    std::memcpy(gathered.data() + element * size, values_.bytes.data() + (stored * rows() + row) * size,
                size);
  }
  return gathered.data();
}

void ArrayFile::read_row(std::int64_t row, float* target) const {
  layout_.element.convert(row_bytes(row), row_elements_, target);
}

void ArrayFile::read_row(std::int64_t row, double* target) const {
  layout_.element.convert(row_bytes(row), row_elements_, target);
}

std::uint64_t ArrayFile::fingerprint() const {
  const std::string layout = fmt::format("{} {} {} {}", static_cast<int>(type()), layout_.element.big_endian,
                                         layout_.column_major, to_string(shape()));
  return sampled_hash(values_.bytes, hash_bytes(layout));
}

}  // namespace trainrun
