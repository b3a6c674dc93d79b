#include "core/models/language_model.h"

#include <nlohmann/json.hpp>

#include "core/base/error.h"
#include "core/io/file.h"
#include "core/io/json.h"

namespace trainrun {

namespace fs = std::filesystem;

LanguageModel::LanguageModel(const Config& section, std::string architecture, Config::Names keys)
    : section_(section), architecture_(std::move(architecture)), stored_(Config::parse("{}")) {
  keys.insert(keys.end(), {"from", "vocab_size", "tie_word_embeddings", "initializer_range"});
  section.expect_keys(model_keys(keys));
  const std::string type = section["type"].text();
  if (section["from"].present()) {
    folder_ = section["from"].path();
    const fs::path file = *folder_ / "config.json";
    if (!fs::exists(file)) {
      section["from"].fail(
          fmt::format("must be a Hugging Face model's folder, and there is no {}. Download one, for "
                      "example with 'hf download NAME --local-dir FOLDER'.",
                      file.string()));
    }
    // JSON is also YAML, whose reader keeps each value's place; but faults of syntax are JSON's to name.
    const std::string text = read_file(file, 1 << 20);
    read_json_object(file);
    stored_ = Config::parse(text, file);
  }
  require("model_type", type);
  require("is_causal", "true");
  if (stored_["auto_map"].present())
    stored_["auto_map"].fail(
        "is not supported: it names code of the model's own. If that only repeats the usual model, remove "
        "the key.");
  if (stored_["quantization_config"].present()) {
    stored_["quantization_config"].fail("is not supported. Use the model's unquantised weights.");
  }
  record("model_type", nlohmann::json(type).dump());
  vocabulary_ = size("vocab_size");
  tied_ = flag("tie_word_embeddings", type == "gpt2");
  initializer_range_ = number("initializer_range", 0.02, kPositive);
}

Config LanguageModel::setting(const std::string& key) const {
  return section_[key].present() || !stored_[key].present() ? section_[key] : stored_[key];
}

void LanguageModel::record(const std::string& key, std::string json) {
  recorded_.emplace_back(key, std::move(json));
}

std::int64_t LanguageModel::size(const std::string& key, std::optional<std::int64_t> fallback) {
  if (folder_ && !fallback && !setting(key).present()) {
    throw InputError("{}: has no '{}', so it does not describe a {} model.",
                     (*folder_ / "config.json").string(), key, section_["type"].text());
  }
  const std::int64_t value =
      fallback ? setting(key).integer_or(*fallback, kSize) : setting(key).integer(kSize);
  record(key, std::to_string(value));
  return value;
}

double LanguageModel::number(const std::string& key, double fallback, const Config::Bounds& bounds) {
  const double value = setting(key).number_or(fallback, bounds);
  record(key, nlohmann::json(value).dump());
  return value;
}

bool LanguageModel::flag(const std::string& key, bool fallback) {
  const bool value = setting(key).flag_or(fallback);
  record(key, value ? "true" : "false");
  return value;
}

std::string LanguageModel::choice(const std::string& key, const std::string& fallback,
                                  const Config::Names& allowed) {
  std::string value = setting(key).choice_or(fallback, allowed);
  record(key, nlohmann::json(value).dump());
  return value;
}

void LanguageModel::require(const std::string& key, const std::string& supported) const {
  const Config value = stored_[key];
  if (!value.present() || (value.is_scalar() && value.text() == supported)) return;
  value.fail(fmt::format("{}is not supported: a model of type {} needs {}.",
                         value.is_scalar() ? "= " + value.text() + " " : "", section_["type"].text(),
                         supported));
}

DataNeeds LanguageModel::needs() const {
  return {DataNeeds::Inputs::ids, DataNeeds::Labels::next_token, vocabulary_, positions_, folder_};
}

std::optional<fs::path> LanguageModel::pretrained_weights() const {
  if (!folder_) return std::nullopt;
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (fs::exists(*folder_ / name)) return *folder_ / name;
  }
  section_["from"].fail(
      fmt::format("has no model.safetensors or model.safetensors.index.json in {}. Download the "
                  "weights in that format, or convert them with save_pretrained.",
                  folder_->string()));
}

std::vector<DataArtifact> LanguageModel::artifacts() const {
  // Without these, transformers would assume the token ids of the original model.
  nlohmann::json config{{"bos_token_id", nullptr}, {"eos_token_id", nullptr}};
  if (folder_) config = read_json_object(*folder_ / "config.json");
  for (const auto& [key, json] : recorded_) {
    config[key] = nlohmann::json::parse(json);
    if (config[key].is_null()) config.erase(key);
  }
  config["architectures"] = {architecture_};
  config["dtype"] = config["torch_dtype"] = "float32";
  std::vector<DataArtifact> files{{"config.json", config.dump(2) + "\n"}};
  if (folder_ && fs::exists(*folder_ / "generation_config.json")) {
    files.push_back({"generation_config.json", read_file(*folder_ / "generation_config.json", 1 << 20)});
  }
  return files;
}

std::vector<std::int64_t> LanguageModel::end_tokens() const {
  std::vector<std::int64_t> tokens;
  for (const Config& token : stored_["eos_token_id"].items()) tokens.push_back(token.integer(kAnyNumber));
  return tokens;
}

ValueId LanguageModel::head(ModelBuilder& builder, ValueId hidden, ValueId embedding) const {
  if (!tied_) return builder.linear(hidden, "lm_head", {vocabulary_, false, initializer_range_});
  builder.scope("lm_head");
  return builder.graph.add("matmul", {hidden, embedding}, {{"transpose_b", 1}});
}

}  // namespace trainrun
