#include "cli/tracking/mlflow_limits.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "cli/tracking/mlflow_connection.h"
#include "core/base/hash.h"
#include "core/io/unicode.h"

namespace trainrun {
namespace {

constexpr std::size_t kLongestName = 250;
constexpr std::size_t kLongestValue = 5000;
// Of the megabyte that a request may have.
constexpr std::size_t kMostBytesInBatch = 900'000;

}  // namespace

std::string mlflow_name(const std::string& prefix, const std::string& name) {
  std::string allowed = name;
  std::ranges::replace_if(
      allowed, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-' && c != '.' && c != ' '; }, '_');
  // The server also takes a name for a path, which must not be "." or "..".
  const bool is_only_dots = name.find_first_not_of('.') == std::string::npos;
  if (allowed == name && !is_only_dots && prefix.size() + name.size() <= kLongestName) return prefix + name;
  const std::string checksum = fmt::format("-{:08x}", static_cast<std::uint32_t>(hash_bytes(name)));
  return (prefix + allowed).substr(0, kLongestName - checksum.size()) + checksum;
}

std::string mlflow_value(std::string value) {
  value = take_text(value, false);
  if (value.size() <= kLongestValue) return value;
  value.resize(valid_utf8_length(std::string_view(value).substr(0, kLongestValue - 3)));
  return value + "...";
}

std::vector<nlohmann::json> mlflow_batches(const nlohmann::json& entries, std::size_t most) {
  std::vector<nlohmann::json> batches;
  std::size_t bytes = 0;
  for (const nlohmann::json& entry : entries) {
    const std::size_t size = lenient_dump(entry).size() + 1;
    if (batches.empty() || batches.back().size() == most || bytes + size > kMostBytesInBatch) {
      batches.push_back(nlohmann::json::array());
      bytes = 0;
    }
    batches.back().push_back(entry);
    bytes += size;
  }
  return batches;
}

}  // namespace trainrun
