#include "cli/runs/shareable_settings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "cli/runs/training_settings.h"

namespace trainrun {
namespace {

constexpr const char* kHiddenValue = "(hidden)";

// Both "slackToken" and "SLACK-TOKEN" give "_slack_token_".
std::string as_delimited_words(std::string_view name) {
  std::string words = "_";
  unsigned char previous = 0;
  for (const unsigned char letter : name) {
    if (std::isupper(letter) != 0 && std::islower(previous) != 0) words += '_';
    words += std::isalpha(letter) != 0 ? static_cast<char>(std::tolower(letter)) : '_';
    previous = letter;
  }
  return words + '_';
}

// A plugin's options have any names. "eos_token", "max_tokens" and "num_key_value_heads" are no secrets.
bool suggests_secret(std::string_view name) {
  const std::string words = as_delimited_words(name);
  const auto has_any = [&](std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(parts,
                               [&](std::string_view part) { return words.find(part) != std::string::npos; });
  };
  if (has_any({"passw",  "passphrase", "passcode", "secret",  "credential", "webhook",     "authoriz",
               "bearer", "cookie",     "apikey",   "api_key", "access_key", "private_key", "_pass_",
               "_pwd_",  "_pw_",       "_auth_",   "_creds_", "_login_",    "_dsn_"}))
    return true;
  if (words.ends_with("key_")) return true;
  return has_any({"token_"}) && !has_any({"_bos_", "_eos_", "_pad_", "_unk_", "_sep_", "_cls_", "_mask_",
                                          "_per_", "_token_id_", "_token_ids_", "_token_type_"});
}

std::string without_secrets_of_urls(std::string text) {
  for (std::size_t start = text.find("://"); start != std::string::npos; start = text.find("://", start)) {
    start += 3;
    const auto up_to = [&](const char* ends) {
      return std::string_view(text).substr(start, text.find_first_of(ends, start) - start);
    };
    if (const std::size_t at = up_to("/ \n").rfind('@'); at != std::string::npos) text.erase(start, at + 1);
    const std::string_view rest = up_to(" \n\"");
    if (const std::size_t query = rest.find('?'); query != std::string::npos && query + 1 < rest.size())
      text.replace(start + query + 1, rest.size() - query - 1, kHiddenValue);
  }
  return text;
}

// As inline_yaml() would give it.
std::string shareable_yaml(const Config& value) {
  std::vector<std::string> parts;
  if (value.is_list()) {
    for (const Config& item : value.items()) parts.push_back(shareable_yaml(item));
    return fmt::format("[{}]", fmt::join(parts, ", "));
  }
  if (!value.is_map()) return without_secrets_of_urls(inline_yaml(value));
  for (const std::string& name : value.keys()) {
    if (name != "env")
      parts.push_back(name + ": " + (suggests_secret(name) ? kHiddenValue : shareable_yaml(value[name])));
  }
  return fmt::format("{{{}}}", fmt::join(parts, ", "));
}

void add_shareable(const Config& value, const std::string& key, ListsAs lists,
                   std::map<std::string, std::string>& settings) {
  if (value.is_map()) {
    for (const std::string& name : value.keys()) {
      if (name == "env" || !value[name].present()) continue;
      const std::string inner = fmt::format("{}.{}", key, name);
      if (suggests_secret(name)) {
        settings[inner] = kHiddenValue;
      } else {
        add_shareable(value[name], inner, lists, settings);
      }
    }
  } else if (value.is_scalar()) {
    settings[key] = without_secrets_of_urls(value.text());
  } else if (value.is_list()) {
    const std::vector<Config> items = value.items();
    if (lists == ListsAs::kOneValue || std::ranges::all_of(items, &Config::is_scalar)) {
      settings[key] = shareable_yaml(value);
      return;
    }
    // One strategy or node may be written with or without a list around it.
    for (std::size_t at = 0; at < items.size(); ++at)
      add_shareable(items[at], items.size() == 1 ? key : fmt::format("{}[{}]", key, at), lists, settings);
  }
}

}  // namespace

std::map<std::string, std::string> shareable_settings(const Config& job, const Config::Names& sections,
                                                      ListsAs lists) {
  std::map<std::string, std::string> settings;
  for (const std::string_view section : sections) {
    if (section != "tracking") add_shareable(job[section], std::string(section), lists, settings);
  }
  return settings;
}

}  // namespace trainrun
