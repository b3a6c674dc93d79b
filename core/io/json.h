#pragma once

#include <cstddef>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace trainrun {

inline constexpr int kMaxJsonNesting = 100;
// A parsed value takes up to 200 bytes, however short its text is. The largest tokenizers have 2 million.
inline constexpr std::size_t kMaxJsonValues = 5'000'000;

// Malformed JSON, or JSON beyond a limit, is an InputError that starts with `where`.
nlohmann::json parse_json(std::string_view text, std::string_view where,
                          std::size_t max_values = kMaxJsonValues);

// A file of at most 128 MiB that holds one JSON object.
nlohmann::json read_json_object(const std::filesystem::path& path);

// The member `key` of `value`; null if it has none, or is no object.
const nlohmann::json& member(const nlohmann::json& value, const std::string& key);

// `value` as JSON, cut to a length that suits a message.
std::string excerpt(const nlohmann::json& value);

}  // namespace trainrun
