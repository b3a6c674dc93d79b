#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace trainrun {

// Malformed JSON, or more than 100 levels of nesting, is an InputError that starts with `where`.
nlohmann::json parse_json(std::string_view text, std::string_view where);

// A file of at most 128 MiB that holds one JSON object.
nlohmann::json read_json_object(const std::filesystem::path& path);

// The member `key` of `value`; null if it has none, or is no object.
const nlohmann::json& member(const nlohmann::json& value, const std::string& key);

// `value` as JSON, cut to a length that suits a message.
std::string excerpt(const nlohmann::json& value);

}  // namespace trainrun
