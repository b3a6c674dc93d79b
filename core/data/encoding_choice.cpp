#include "core/data/encoding_choice.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/base/error.h"
#include "core/data/stored_runs.h"
#include "core/io/json.h"
#include "core/io/safetensors_metadata.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;

bool asks_to_learn(const Config& section) {
  return section["encoding"].present() && section["encoding"].text() == "learn";
}

bool was_trained_on(const fs::path& manifest, const Dataset& training) {
  const nlohmann::json saved = read_json_object(manifest);
  return member(member(saved, "identity"), "the training data's fingerprint") ==
         fmt::format("{:016x}", training.fingerprint());
}

}  // namespace

std::optional<fs::path> choose_encoding(const DataRequest& request, const char* name) {
  const std::optional<Config::Input>& weights = request.needs.weights;
  const std::optional<fs::path> saved = weights ? saved_with(weights->path, name) : std::nullopt;
  if (request.run) return saved.value_or(*request.run / name);
  if (asks_to_learn(request.section)) return std::nullopt;
  const Config encoding = request.section["encoding"];
  if (encoding.present()) return encoding.path();
  if (!saved || follows_first_revision(request.section)) return std::nullopt;
  encoding.set_text(saved->string());
  // It travels to other hosts if the weights do.
  if (weights->written_as_relative) encoding.treat_as_relative(saved->string());
  return encoding.path();
}

std::optional<std::string> expect_vocabulary_of_weights(const DataRequest& request,
                                                        const std::string& checksum,
                                                        const Dataset* training) {
  if (!request.needs.weights || asks_to_learn(request.section) || follows_first_revision(request.section))
    return std::nullopt;
  const fs::path& weights = request.needs.weights->path;
  std::error_code absent;
  std::optional<bool> is_same;
  if (fs::exists(weights / "manifest.json", absent)) {
    if (training != nullptr) is_same = was_trained_on(weights / "manifest.json", *training);
  } else if (request.needs.table && weights.extension() != ".json") {
    if (const auto recorded = safetensors_metadata(weights, kVocabularyKey)) is_same = *recorded == checksum;
  }
  if (is_same == false) {
    throw InputError(
        "{} names weights that were trained on another table, whose categories and scales this job lacks. "
        "Name "
        "that run's {} as 'data.encoding', or put it beside the weights. If the table is the same, set "
        "'data.encoding' to learn.",
        request.needs.weights->where, kColumnsFile);
  }
  if (is_same || training == nullptr) return std::nullopt;
  return fmt::format("{}: has no {} beside it, so it is taken to fit what is learnt from {}.",
                     weights.string(), kColumnsFile, training->source());
}

void expect_tokenizer_of_weights(const DataRequest& request, const Tokenizer& tokenizer) {
  const std::optional<Config::Input>& weights = request.needs.weights;
  if (!weights || weights->path == request.needs.model_folder || follows_first_revision(request.section))
    return;
  const std::optional<fs::path> saved = saved_with(weights->path, "tokenizer.json");
  std::error_code absent;
  if (!saved || (request.run && fs::equivalent(saved->parent_path(), *request.run, absent))) return;
  std::unique_ptr<Tokenizer> trained;
  try {
    trained = load_tokenizer(*saved);
  } catch (const InputError&) {
    // A run on arrays of ids passes on a tokenizer of any kind, which cannot be compared.
    return;
  }
  const std::int64_t shared = std::min(trained->vocabulary_size(), tokenizer.vocabulary_size());
  std::int64_t different = 0;
  for (std::int32_t id = 0; id < shared; ++id) {
    if (trained->decode({&id, 1}) != tokenizer.decode({&id, 1})) ++different;
  }
  // A chat model's tokenizer may give names to a few ids that its base model only reserves.
  constexpr std::int64_t kIdsPerRenamedOne = 20;
  if (different * kIdsPerRenamedOne <= shared) return;
  throw InputError(
      "{} names weights that were trained with {}, in which {} of {} ids are other tokens than in this job's "
      "tokenizer. Set 'data.tokenizer' to {}. To retrain them for the new tokenizer, copy them to another "
      "folder.",
      weights->where, saved->string(), different, shared, saved->parent_path().string());
}

}  // namespace trainrun
