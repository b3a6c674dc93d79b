// Tells what the records of a table or of JSON are for, and drafts the jobs that fine-tune a model of text.
#include <algorithm>

#include "core/base/error.h"
#include "core/config/suggest.h"
#include "core/data/chat/conversation.h"
#include "core/data/formats.h"
#include "core/io/text_reader.h"
#include "core/io/unicode.h"
#include "core/tools/new_job/drafts.h"
#include "core/tools/new_job/table_features.h"

namespace trainrun {
namespace {

constexpr const char* kChatModel = "HuggingFaceTB/SmolLM2-135M-Instruct";
constexpr const char* kBaseLanguageModel = "HuggingFaceTB/SmolLM2-135M";
constexpr const char* kTextEncoder = "distilbert/distilbert-base-uncased";

const ColumnSurvey* first_named(const RecordSurvey& survey, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (const ColumnSurvey* column = survey.find(name); column != nullptr && !column->holds_lists)
      return column;
  }
  return nullptr;
}

const ColumnSurvey* label_by_name(const RecordSurvey& survey) {
  return first_named(survey, {"label", "labels", "target", "class", "y", "outcome", "survived", "churn",
                              "intent", "sentiment"});
}

// The test set of a competition has every column but the answer.
const ColumnSurvey* label_by_absence(const RecordSurvey& survey, const DataFiles& files) {
  const std::vector<std::string> lacking = survey.columns_lacking_in(files.eval);
  return lacking.size() == 1 ? survey.find(lacking[0]) : nullptr;
}

// The last column that could be predicted at all.
const ColumnSurvey* label_by_place(const RecordSurvey& survey) {
  const auto found =
      std::find_if(survey.columns.rbegin(), survey.columns.rend(), [&](const ColumnSurvey& column) {
        const bool varies_too_much =
            !column.is_numeric() && (column.is_nearly_unique() || column.is_free_text());
        return column.different.size() > 1 && !column.holds_lists && !varies_too_much &&
               !has_word(column.name, {"id"}) && 2 * column.dates < column.filled &&
               2 * column.filled > survey.records;
      });
  return found == survey.columns.rend() ? nullptr : &*found;
}

std::vector<std::string> column_names(const RecordSurvey& survey) {
  std::vector<std::string> names(survey.columns.size());
  std::ranges::transform(survey.columns, names.begin(), &ColumnSurvey::name);
  return names;
}

const ColumnSurvey& column_named(const std::string& name, const RecordSurvey& survey,
                                 const std::string& source) {
  if (const ColumnSurvey* column = survey.find(to_nfc(name))) return *column;
  const std::vector<std::string> names = column_names(survey);
  throw InputError("{}: has no column or field '{}'. {}", source, name,
                   suggest(name, {names.begin(), names.end()}));
}

std::vector<const ColumnSurvey*> text_columns(const RecordSurvey& survey, const ColumnSurvey* label) {
  const ColumnSurvey* named =
      first_named(survey, {"text", "sentence", "review", "message", "tweet", "comment", "content", "body"});
  std::vector<const ColumnSurvey*> texts;
  for (const ColumnSurvey& column : survey.columns) {
    if (&column == label || column.is_numeric()) continue;
    if (!column.is_free_text() && &column != named) continue;
    // A classifier of texts sees nothing else, so a remark in a few rows must not displace the other columns.
    const bool has_alternatives =
        survey.is_table && std::ranges::any_of(survey.columns, [&](const ColumnSurvey& other) {
          return &other != &column && &other != label && !other.is_free_text() && is_usable_feature(other);
        });
    // A person's name or an address is a few words too.
    const bool is_prose = &column == named || column.words >= 8 * column.filled ||
                          (!has_alternatives && survey.columns.size() <= 3);
    if (is_prose && (!has_alternatives || (column.is_free_text() && 2 * column.filled > survey.records)))
      texts.push_back(&column);
  }
  return texts;
}

const ColumnSurvey& wordiest(const std::vector<const ColumnSurvey*>& texts) {
  return **std::ranges::max_element(texts, {}, &ColumnSurvey::words);
}

bool has_preferences(const RecordSurvey& survey) {
  return survey.first_record.members.find("chosen") != nullptr &&
         survey.first_record.members.find("rejected") != nullptr;
}

bool has_conversations(const RecordSurvey& survey) {
  // If the first one has a fault, training names it.
  for (const char* name : {"messages", "conversations"}) {
    if (const ColumnSurvey* turns = survey.find(name); turns != nullptr && turns->holds_lists) return true;
  }
  try {
    return std::ranges::any_of(read_conversation(survey.first_record, {}).messages, &ChatMessage::is_answer);
  } catch (const InputError&) {
    return false;
  }
}

bool is_json_lines(const RecordSurvey& survey, const DataFiles& files) {
  std::string start;
  TextReader(files.train.front()).append_to(start);
  const std::string_view text = without_leading_space(start);
  const std::size_t line_end = text.find('\n');
  return !survey.is_table && text.starts_with('{') &&
         (line_end == std::string_view::npos ||
          without_trailing_space(text.substr(0, line_end)).ends_with('}'));
}

void add_fine_tuning(JobDraft& draft, const RecordSurvey& survey, const char* lr, int batch_size,
                     std::int64_t enough_records) {
  const std::int64_t warmup = std::clamp<std::int64_t>(survey.records / batch_size / 10, 1, 20);
  draft.set("optimizer", fmt::format("{{lr: {}, schedule: {{type: linear, warmup_steps: {}}}}}", lr, warmup));
  draft.set(
      "train",
      fmt::format("{{batch_size: {}, epochs: {}}}", batch_size, survey.records < enough_records ? 3 : 1),
      "If memory is short, add `micro_batch_size: 1`. For a quick try, replace `epochs` with `steps: 50`.");
}

void limit_record_length(JobDraft& draft, const RecordSurvey& survey, const char* too_long) {
  // A token has at least one byte, and a template adds a few to each message.
  constexpr std::int64_t kSurelyShortBytes = 1800;
  if (survey.longest_record_bytes <= kSurelyShortBytes) return;
  draft.set_data("sequence_length", "2048",
                 "Some records may be longer than this many tokens. Raise it to train on those whole.");
  draft.set_data("too_long", too_long);
}

void draft_for_chat(JobDraft& draft, const DataFiles& files, const RecordSurvey& survey,
                    const std::vector<const ColumnSurvey*>& turns = {}) {
  const bool compares = has_preferences(survey);
  draft.set_data(
      "format", "chat",
      fmt::format("The {} records are {}.", survey.records,
                  compares
                      ? "preferences, so the model learns to favour each chosen answer over the rejected one"
                      : "conversations, so the model learns to give their answers"));
  draft.set_files(files, survey.records);
  if (!turns.empty()) {
    draft.set_data(
        "fields",
        fmt::format("{{user: {}, assistant: {}}}", yaml_text(turns[0]->name), yaml_text(turns[1]->name)),
        fmt::format("{} is taken for the question, and {} for the answer. Swap them if that is wrong.",
                    shown(turns[0]->name), shown(turns[1]->name)));
  }
  limit_record_length(draft, survey, compares ? "skip" : "truncate");
  draft.set_pretrained(kChatModel, "lora: 16",
                       "The model is a small chat model, of which only LoRA adapters are trained.");
  if (compares) draft.set("loss", "dpo");
  add_fine_tuning(draft, survey, compares ? "1.0e-4" : "1.0e-3", compares ? 4 : 8, 2000);
}

// `text` is null for prompts and their completions.
void draft_for_documents(JobDraft& draft, const DataFiles& files, const RecordSurvey& survey,
                         const ColumnSurvey* text) {
  draft.set_data("format", "jsonl",
                 text == nullptr
                     ? fmt::format("The {} records are prompts and their completions. To train them as "
                                   "conversations, use `format: chat` and a chat model.",
                                   survey.records)
                     : fmt::format("The {} records are documents, so the model learns to continue them.",
                                   survey.records));
  draft.set_files(files, survey.records);
  if (text != nullptr)
    draft.set_data("fields", fmt::format("{{text: {}}}", yaml_text(text->name)),
                   fmt::format("{} is taken for the text. Name another field here if that is wrong.",
                               shown(text->name)));
  constexpr std::int64_t kUsualLength = 1000;
  if (survey.longest_record_bytes > kUsualLength)
    draft.set_data("too_long", "split",
                   "A record that is too long for one sequence goes on in further ones.");
  draft.set_pretrained(kBaseLanguageModel, "lora: 16",
                       "The model is a small language model, of which only LoRA adapters are trained.");
  add_fine_tuning(draft, survey, "1.0e-3", 8, 2000);
}

void draft_for_labelled_text(JobDraft& draft, DataFiles files, const RecordSurvey& survey,
                             const ColumnSurvey& text, const ColumnSurvey& label) {
  const std::string source = name_of_files(files.train);
  if (survey.is_table && !survey.layout.has_header)
    throw InputError(
        "{}: has texts and their labels, but no header. Add a first line that names the columns, such as "
        "text and label.",
        source);
  const RecordSurvey::Labels labels = survey.labels_in(files.train, label);
  if (labels.bad_rows > 0) {
    throw InputError(
        "{}: {} of its records are short or long, or have no {}. Correct or remove them, or name another "
        "label with --label.",
        source, labels.bad_rows, shown(label.name));
  }
  if (label.numbers.fractions > 0 || labels.counts.size() < 2 || labels.counts.size() > kMostGuessedClasses)
    throw InputError(
        "{}: {} holds no classes, and texts can only be classified. Name another label with --label.", source,
        shown(label.name));
  const RecordSurvey::Labels later = survey.labels_in(files.eval, label);
  if (later.bad_rows > 0 || !std::ranges::all_of(later.counts, [&](const auto& entry) {
        return labels.counts.contains(entry.first);
      }))
    files.pass_over_eval();

  draft.set_data("format", survey.is_table ? "csv" : "jsonl",
                 fmt::format("The {} records are texts to classify.", survey.records));
  draft.set_files(files, survey.records);
  draft.set_data(
      "text", yaml_text(text.name),
      fmt::format("{} is taken for the text, and {} for its class, of which there are {}. The "
                  "model sees nothing else. Name others here if that is wrong. To learn from other "
                  "columns instead, run new-job again with `--ignore NAME`.",
                  shown(text.name), shown(label.name), labels.counts.size()));
  draft.set_data("label", yaml_text(label.name));
  draft.set_pretrained(kTextEncoder, "task: classification",
                       "The model is a small encoder of English, with a new head for the classes.");
  add_fine_tuning(draft, survey, "1.0e-4", survey.records < 1000 ? 8 : 32, 50'000);
}

}  // namespace

void draft_for_records(JobDraft& draft, const DataFiles& files, const JobRequest& request) {
  RecordSurvey survey(files);
  const std::string source = name_of_files(files.train);
  for (const std::string& name : request.ignored) {
    const std::ptrdiff_t place = &column_named(name, survey, source) - survey.columns.data();
    survey.columns.erase(survey.columns.begin() + place);
  }
  const std::vector<std::string> names = column_names(survey);
  const std::string& label_name = request.label;
  const ColumnSurvey* label =
      label_name.empty() ? label_by_name(survey) : &column_named(label_name, survey, source);
  if (label == nullptr) label = label_by_absence(survey, files);

  // A table of numbers may have columns called "user" and "response" too.
  const bool has_sentences =
      !survey.is_table || std::ranges::any_of(survey.columns, [](const ColumnSurvey& column) {
        return column.words >= 2 * column.filled;
      });
  if (label_name.empty() && has_sentences && (has_preferences(survey) || has_conversations(survey))) {
    const jinja::Dict& first = survey.first_record.members;
    const auto is_text = [&](const char* name) {
      return first.find(name) != nullptr && first.find(name)->text() != nullptr;
    };
    if (is_text("prompt") && is_text("completion") && !has_preferences(survey) &&
        is_json_lines(survey, files))
      return draft_for_documents(draft, files, survey, nullptr);
    return draft_for_chat(draft, files, survey);
  }

  if (label != nullptr && label_name.empty() && label->is_free_text()) label = nullptr;
  if (label == nullptr) label = label_by_place(survey);
  const std::vector<const ColumnSurvey*> texts = text_columns(survey, label);
  constexpr std::size_t kMostNumberedTopics = 200;
  const bool has_quantities = label != nullptr && survey.is_table && label->is_numeric() &&
                              (label->numbers.fractions > 0 || label->different.size() > kMostNumberedTopics);
  if (label != nullptr && !texts.empty() && !has_quantities)
    return draft_for_labelled_text(draft, files, survey, wordiest(texts), *label);
  if (label != nullptr && survey.is_table) return draft_for_table(draft, files, survey, *label);
  if (texts.size() == 2 && survey.layout.has_header) return draft_for_chat(draft, files, survey, texts);
  if (!texts.empty() && is_json_lines(survey, files))
    return draft_for_documents(draft, files, survey, &wordiest(texts));
  throw InputError(
      "{}: there is no telling what to learn from {}. {}", source, names.empty() ? "it" : shown(names),
      survey.is_table ? "Name the column to predict with --label. Running text belongs in a .txt file."
                      : "Save a table as CSV, documents as JSON Lines with a \"text\", and conversations "
                        "with \"messages\".");
}

}  // namespace trainrun
