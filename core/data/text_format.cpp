#include <algorithm>

#include "core/base/error.h"
#include "core/data/formats.h"
#include "core/data/token_dataset.h"
#include "core/data/tokenize_files.h"
#include "core/data/tokenizer_choice.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;
using Tokens = std::shared_ptr<const TokenFile>;

constexpr std::string_view kUsualTextFiles = "*.txt";

std::int64_t read_length(const Config& key, std::int64_t positions) {
  constexpr std::int64_t kLongestDefault = 1024;
  constexpr Config::Bounds kBounds{.min = 1, .max = 1 << 24};
  if (positions == 0) return key.integer(kBounds);
  const std::int64_t length = key.integer_or(std::min(positions, kLongestDefault), kBounds);
  if (length > positions) {
    key.fail(
        fmt::format("is {}, beyond the model's {} positions. Use at most {}.", length, positions, positions));
  }
  return length;
}

RecordFields read_fields(const Config& key) {
  key.expect_keys({"text", "prompt", "completion"});
  const bool names_pair = key["prompt"].present() || key["completion"].present();
  if (names_pair && key["text"].present())
    key.fail("names either 'text', or 'prompt' and 'completion', not both.");
  if (names_pair)
    return {std::nullopt, key["prompt"].text_or("prompt"), key["completion"].text_or("completion")};
  if (key["text"].present()) return {key["text"].text(), std::nullopt, std::nullopt};
  return {};
}

// `format: text`, which is measured in tokens, and `format: jsonl`, which is measured in records.
class TextFormat {
 public:
  explicit TextFormat(const DataRequest& request)
      : needs_(request.needs), is_jsonl_(request.section["format"].text() == "jsonl") {
    const Config& section = request.section;
    const bool predicts_ids =
        needs_.labels == DataNeeds::Labels::next_token || needs_.labels == DataNeeds::Labels::classes;
    if (needs_.inputs != DataNeeds::Inputs::ids || !predicts_ids) {
      section["format"].fail(
          "is for models that take token ids and predict the next one, such as gpt2 and llama.");
    }
    length_ = read_length(section["sequence_length"], needs_.positions);
    if (is_jsonl_) {
      fields_ = read_fields(section["fields"]);
      pack_ = section["pack"].flag_or(false);
      too_long_ = section["too_long"].choice_or("error", {"error", "truncate", "split"});
    }
    chosen_ = choose_tokenizer(request);
    if (is_jsonl_ && !chosen_.tokenizer->end_of_text()) {
      section["tokenizer"].fail(
          "has no end-of-text token to end records with. Name one as \"eos_token\" in a "
          "tokenizer_config.json "
          "beside the tokenizer.json.");
    }
  }

  void prepare_for_new_inputs() {
    fields_.completion_may_be_absent = true;
    pack_ = false;
  }

  std::vector<DataArtifact> take_artifacts() { return std::move(chosen_.artifacts); }

  Tokens tokenize(const std::vector<fs::path>& files) const {
    const Tokenizer& tokenizer = *chosen_.tokenizer;
    auto tokens = std::make_shared<const TokenFile>(is_jsonl_ ? tokenize_jsonl(files, tokenizer, fields_)
                                                              : tokenize_text(files, tokenizer));
    if (tokens->size() == 0) {
      throw InputError("{}: is empty, and so shorter than one sequence of {} tokens.", tokens->source(),
                       length_);
    }
    if (needs_.vocabulary > 0) tokens->expect_ids_below(needs_.vocabulary);
    return tokens;
  }

  std::int64_t extent(const TokenFile& tokens) const {
    return is_jsonl_ ? std::ssize(tokens.records()) : tokens.size();
  }

  // Checks a part of a text that is to be trained or evaluated on.
  Range whole_sequence(const TokenFile& tokens, Range part) const {
    if (is_jsonl_ || part.size() >= std::max<std::int64_t>(length_, 2)) return part;
    std::string amount = fmt::format("{} tokens", part.size());
    if (part.size() < tokens.size())
      amount += fmt::format(" (of {}) on one side of 'eval_fraction'", tokens.size());
    throw InputError(
        "{}: has {}, so it is shorter than one sequence of {}. Add text, or lower 'data.sequence_length'.",
        tokens.source(), amount, length_);
  }

  std::unique_ptr<TokenDataset> dataset(const Tokens& tokens, Range part) const {
    return std::make_unique<TokenDataset>(tokens, is_jsonl_ ? stretches(*tokens, part) : std::vector{part},
                                          length_);
  }

 private:
  // Packing keeps records whole and in order: one that does not fit starts the next sequence.
  std::vector<Range> stretches(const TokenFile& tokens, Range records) const {
    std::vector<Range> result;
    for (std::int64_t record = records.begin; record < records.end; ++record) {
      Range stretch = tokens.tokens_of(record);
      if (stretch.size() > length_ && too_long_ == "error") {
        throw InputError(
            "{}: the record has {} tokens with its end-of-text token, which is too long for a "
            "sequence_length of "
            "{}. Raise that, or set 'data.too_long' to truncate or split.",
            tokens.record_place(record), stretch.size(), length_);
      }
      if (pack_ && !result.empty() && stretch.end - result.back().begin <= length_) {
        result.back().end = stretch.end;
        continue;
      }
      if (too_long_ == "truncate") stretch.end = std::min(stretch.end, stretch.begin + length_);
      result.push_back(stretch);
    }
    return result;
  }

  DataNeeds needs_;
  bool is_jsonl_;
  std::int64_t length_ = 0;
  RecordFields fields_;
  bool pack_ = false;
  std::string too_long_;
  ChosenTokenizer chosen_;
};

}  // namespace

Data open_text_data(const DataRequest& request) {
  Config::Names keys{"tokenizer", "sequence_length"};
  if (request.section["format"].text() == "jsonl") keys.insert(keys.end(), {"fields", "pack", "too_long"});
  const SplitPlan plan(request.section, keys);
  TextFormat format(request);
  Data data;
  if (!request.run || plan.holds_out()) {
    const Tokens tokens = format.tokenize(files_in(plan.train(), kUsualTextFiles));
    const Range all = format.whole_sequence(*tokens, {0, format.extent(*tokens)});
    const std::int64_t boundary = plan.first_held_out(all.end, tokens->source());
    if (!request.run) data.train = format.dataset(tokens, format.whole_sequence(*tokens, {0, boundary}));
    if (plan.holds_out())
      data.eval = format.dataset(tokens, format.whole_sequence(*tokens, {boundary, all.end}));
  }
  if (plan.eval().present()) {
    const Tokens tokens = format.tokenize(files_in(plan.eval(), kUsualTextFiles));
    data.eval = format.dataset(tokens, format.whole_sequence(*tokens, {0, format.extent(*tokens)}));
  }
  data.artifacts = format.take_artifacts();
  return data;
}

NewInputs open_text_inputs(const DataRequest& request, const fs::path& input) {
  TextFormat format(request);
  format.prepare_for_new_inputs();
  const Tokens tokens = format.tokenize({input});
  std::unique_ptr<TokenDataset> samples = format.dataset(tokens, {0, format.extent(*tokens)});
  auto name_of = [copy = *samples](std::int64_t index) { return copy.place(index); };
  return {std::move(samples), std::move(name_of)};
}

}  // namespace trainrun
