#include "core/data/tokenizer_choice.h"

#include <nlohmann/json.hpp>

#include "core/base/error.h"
#include "core/io/file.h"
#include "core/io/json.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr std::size_t kMaxFileBytes = 128 << 20;
constexpr const char* kSettingsFile = "tokenizer_config.json";

bool names_bytes(const Config& choice) { return choice.present() && choice.text() == "bytes"; }

// Without a class of its own, a tokenizer would be loaded as the kind that usually goes with the model.
DataArtifact settings_artifact(json settings, bool came_with_model, const Tokenizer* tokenizer) {
  if (!came_with_model && !settings.contains("tokenizer_class")) {
    settings["tokenizer_class"] = "PreTrainedTokenizerFast";
    settings["model_input_names"] = {"input_ids", "attention_mask"};
  }
  if (tokenizer != nullptr && tokenizer->end_of_text() && member(settings, "eos_token").is_null()) {
    settings["eos_token"] = tokenizer->decode(TokenIds{*tokenizer->end_of_text()});
  }
  return {kSettingsFile, settings.dump(2, ' ', false, json::error_handler_t::replace) + "\n"};
}

std::vector<DataArtifact> byte_artifacts() {
  return {{"tokenizer.json", byte_tokenizer_json()},
          settings_artifact(json::object(), false, byte_tokenizer().get())};
}

// `path` is a tokenizer.json or a folder. `tokenizer` is null if it has not been loaded.
std::vector<DataArtifact> file_artifacts(const fs::path& path, const DataNeeds& needs,
                                         const Tokenizer* tokenizer) {
  const fs::path file = tokenizer_file(path);
  const fs::path folder = file.parent_path();
  std::vector<DataArtifact> artifacts;
  if (file == path || fs::exists(file))
    artifacts.push_back({"tokenizer.json", read_file(file, kMaxFileBytes)});
  for (const char* name : {"tokenizer.model", "vocab.json", "merges.txt", "added_tokens.json",
                           "special_tokens_map.json", "chat_template.jinja"}) {
    if (fs::exists(folder / name)) artifacts.push_back({name, read_file(folder / name, kMaxFileBytes)});
  }
  if (artifacts.empty()) return artifacts;
  std::error_code absent;
  const bool came_with_model = needs.model_folder && fs::equivalent(folder, *needs.model_folder, absent);
  json settings =
      fs::exists(folder / kSettingsFile) ? read_json_object(folder / kSettingsFile) : json::object();
  artifacts.push_back(settings_artifact(std::move(settings), came_with_model, tokenizer));
  return artifacts;
}

}  // namespace

ChosenTokenizer choose_tokenizer(const DataRequest& request) {
  const Config choice = request.section["tokenizer"];
  const DataNeeds& needs = request.needs;
  if (!choice.present() && !needs.model_folder && !request.run) {
    if (needs.vocabulary != byte_tokenizer()->vocabulary_size()) {
      choice.fail(
          "is missing, and the model has no folder to take one from. Use 'bytes', or name a tokenizer.json.");
    }
    choice.set("bytes");
  }
  if (names_bytes(choice)) return {byte_tokenizer(), byte_artifacts()};
  if (request.run) return {load_run_tokenizer(*request.run)};
  const fs::path path = choice.present() ? choice.path() : *needs.model_folder;
  ChosenTokenizer chosen{load_tokenizer(path)};
  chosen.artifacts = file_artifacts(path, needs, chosen.tokenizer.get());
  return chosen;
}

std::vector<DataArtifact> tokenizer_artifacts_for_ids(const DataRequest& request) {
  const Config choice = request.section["tokenizer"];
  const DataNeeds& needs = request.needs;
  if (!choice.present()) {
    return needs.model_folder ? file_artifacts(*needs.model_folder, needs, nullptr)
                              : std::vector<DataArtifact>{};
  }
  if (needs.inputs != DataNeeds::Inputs::ids)
    choice.fail("applies only to a model that takes ids. Remove it.");
  if (names_bytes(choice)) return byte_artifacts();
  std::vector<DataArtifact> artifacts = file_artifacts(choice.path(), needs, nullptr);
  if (artifacts.empty())
    choice.fail(fmt::format("names {}, which holds no tokenizer.", choice.path().string()));
  return artifacts;
}

std::unique_ptr<Tokenizer> load_run_tokenizer(const fs::path& run) { return load_tokenizer(run); }

}  // namespace trainrun
