#include "core/data/tokenize_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/base/error.h"
#include "core/io/json.h"
#include "core/text/text_reader.h"
#include "core/text/unicode.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

void stream_text(const fs::path& file, const Tokenizer& tokenizer, TokenWriter& writer) {
  TokenIds ids = tokenizer.start_tokens();
  std::string text;
  const auto write_first = [&](std::size_t bytes) {
    tokenizer.append_tokens(std::string_view(text).substr(0, bytes), ids);
    writer.append(ids);
    ids.clear();
    text.erase(0, bytes);
  };
  // Looking for a cut costs more than a short file does.
  constexpr std::size_t kWorthCutting = 1 << 18;
  TextReader reader(file);
  while (reader.append_to(text)) {
    if (text.size() >= kWorthCutting) write_first(tokenizer.safe_cut(text));
    if (text.size() > kMaxUnbrokenBytes) {
      throw InputError(
          "{}:{}: runs for more than the limit of {} MiB without a break between words. Add line ends.",
          file.string(), reader.line(), kMaxUnbrokenBytes >> 20);
    }
  }
  write_first(text.size());
}

json parse_record(std::string_view line, const std::string& place) {
  constexpr std::string_view kRule = "JSON Lines has one whole {...} object on each line, and nothing else.";
  if (without_leading_space(line).starts_with('[')) {
    throw InputError("{}: the line starts a JSON array. {} Convert the file with: jq -c '.[]'", place, kRule);
  }
  json record;
  try {
    record = parse_json(line, place);
  } catch (const InputError& error) {
    throw InputError("{} {}", error.what(), kRule);
  }
  if (!record.is_object()) throw InputError("{}: the line is {}. {}", place, excerpt(record), kRule);
  return record;
}

// One line of JSON Lines.
class Record {
 public:
  Record(std::string_view line, std::string place, const RecordFields& fields)
      : place_(std::move(place)), object_(parse_record(line, place_)), fields_(fields) {}

  void write(const Tokenizer& tokenizer, TokenWriter& writer, std::int32_t file, std::int64_t line) const {
    const bool is_pair = has(fields_.prompt) && has(fields_.completion);
    const bool is_bare_prompt =
        !is_pair && !has(fields_.text) && has(fields_.prompt) && fields_.completion_may_be_absent;
    if (!is_pair && !is_bare_prompt && !has(fields_.text)) refuse_missing_fields();

    TokenIds ids = tokenizer.start_tokens();
    if (is_pair) tokenizer.append_tokens(text_of(*fields_.prompt), ids);
    // A first token has no context, even where packing puts another record before it.
    const std::int64_t unscored = std::max<std::int64_t>(std::ssize(ids), 1);
    tokenizer.append_tokens(text_of(is_pair          ? *fields_.completion
                                    : is_bare_prompt ? *fields_.prompt
                                                     : *fields_.text),
                            ids);
    if (!is_bare_prompt || ids.empty()) ids.push_back(*tokenizer.end_of_text());
    writer.append(ids);
    writer.end_record(file, line, unscored);
  }

 private:
  // Tables that are exported to JSON have null for the columns that a row does not use.
  bool has(const std::optional<std::string>& field) const {
    return field && !member(object_, *field).is_null();
  }

  const std::string& text_of(const std::string& field) const {
    const json& value = object_.at(field);
    if (value.is_string()) return value.get_ref<const std::string&>();
    throw InputError("{}: the field '{}' is {}, but must be a string.", place_, field, excerpt(value));
  }

  [[noreturn]] void refuse_missing_fields() const {
    std::string wanted = fields_.text ? fmt::format("'{}'", *fields_.text) : "";
    if (fields_.prompt) {
      wanted += fmt::format("{}both '{}' and '{}'", fields_.text ? ", or in " : "", *fields_.prompt,
                            *fields_.completion);
    }
    json present = json::array();
    for (const auto& item : object_.items()) {
      if (!item.value().is_null()) present.push_back(item.key());
    }
    throw InputError(
        "{}: the record needs text in {}, but has values only in {}. Name other fields with 'data.fields', "
        "as in "
        "{{text: body}} or {{prompt: question, completion: answer}}.",
        place_, wanted, excerpt(present));
  }

  std::string place_;
  json object_;
  const RecordFields& fields_;
};

}  // namespace

TokenFile tokenize_text(const std::vector<fs::path>& files, const Tokenizer& tokenizer) {
  const auto tokenize = [&](TokenWriter& writer) {
    for (std::int32_t file = 0; file < std::ssize(files); ++file) {
      stream_text(files[file], tokenizer, writer);
      const auto separator = tokenizer.end_of_text();
      if (separator && file + 1 < std::ssize(files)) writer.append(TokenIds{*separator});
      writer.end_record(file, 0, 0);
    }
  };
  return {files, tokenizer, "text", tokenize};
}

TokenFile tokenize_jsonl(const std::vector<fs::path>& files, const Tokenizer& tokenizer,
                         const RecordFields& fields) {
  const auto tokenize = [&](TokenWriter& writer) {
    for (std::int32_t file = 0; file < std::ssize(files); ++file) {
      LineReader lines(files[file]);
      while (const auto line = lines.next()) {
        if (without_leading_space(*line).empty()) continue;
        const Record record(*line, fmt::format("{}:{}", files[file].string(), lines.number()), fields);
        record.write(tokenizer, writer, file, lines.number());
      }
    }
  };
  std::string recipe = fmt::format("jsonl {}", fields.completion_may_be_absent);
  for (const auto& name : {fields.text, fields.prompt, fields.completion}) {
    recipe += name ? fmt::format(" {}:{}", name->size(), *name) : " -";
  }
  return {files, tokenizer, recipe, tokenize};
}

}  // namespace trainrun
