#pragma once

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <zlib.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "core/base/error.h"
#include "core/io/atomic_file.h"
#include "kernels/tensor_spec.h"
#include "tests/support/files.h"

namespace trainrun::testing {

// Matches a function that throws an InputError whose message has each of `parts`.
template <typename... Parts>
auto refuses(const Parts&... parts) {
  return ::testing::ThrowsMessage<InputError>(::testing::AllOf(::testing::HasSubstr(parts)...));
}

template <typename T>
std::string stored(const std::vector<T>& values, bool big_endian = false) {
  std::string bytes(bytes_of(values.data(), values.size()));
  for (auto value = bytes.begin(); big_endian && value != bytes.end(); value += sizeof(T)) {
    std::reverse(value, value + sizeof(T));
  }
  return bytes;
}

inline std::string npy_bytes(std::string_view descr, std::string_view shape, std::string_view values,
                             bool fortran = false, char version = 1) {
  const std::string header = fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}  \n", descr,
                                         fortran ? "True" : "False", shape);
  const std::string length = stored<std::size_t>({header.size()}).substr(0, version == 1 ? 2 : 4);
  return std::string("\x93NUMPY") + version + '\0' + length + header + std::string(values);
}

inline std::string idx_bytes(const std::vector<std::uint32_t>& shape, std::string_view values,
                             char type = 8) {
  return std::string{0, 0, type, static_cast<char>(shape.size())} + stored(shape, true) + std::string(values);
}

// A folder for the test's files, with a data cache of its own.
class FileTest : public ::testing::Test {
 protected:
  FileTest() { setenv("XDG_CACHE_HOME", cache_.path().c_str(), 1); }

  std::filesystem::path write_gzipped(const std::string& name, std::string_view content) const {
    gzFile file = gzopen((dir_ / name).c_str(), "wb");
    gzwrite(file, content.data(), content.size());
    gzclose(file);
    return dir_ / name;
  }

  // Without the lock files.
  std::vector<std::filesystem::path> cache_entries() const {
    std::vector<std::filesystem::path> entries;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(cache_.path())) {
      if (entry.is_regular_file() && entry.path().extension() != ".lock") entries.push_back(entry.path());
    }
    return entries;
  }

  TempDir dir_;
  TempDir cache_;
};

}  // namespace trainrun::testing
