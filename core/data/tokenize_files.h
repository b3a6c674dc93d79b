#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/data/token_file.h"
#include "core/text/tokenizer.h"

namespace trainrun {

// Each file is a record. The end-of-text token, if there is one, stands between them.
TokenFile tokenize_text(const std::vector<std::filesystem::path>& files, const Tokenizer& tokenizer);

// Where a line of JSON Lines has its text. A field with no name is not looked for.
struct RecordFields {
  std::optional<std::string> text = "text";
  std::optional<std::string> prompt = "prompt";
  std::optional<std::string> completion = "completion";
  bool completion_may_be_absent = false;
};

// Each line is a record, which ends with the end-of-text token; the tokenizer must have one.
TokenFile tokenize_jsonl(const std::vector<std::filesystem::path>& files, const Tokenizer& tokenizer,
                         const RecordFields& fields);

}  // namespace trainrun
