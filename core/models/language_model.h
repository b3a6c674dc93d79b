#pragma once

#include "core/models/model.h"

namespace trainrun {

// What GPT-2 and Llama share: settings from a Hugging Face folder's config.json, overridden by the job's.
class LanguageModel : public Model {
 public:
  DataNeeds needs() const override;
  std::optional<std::filesystem::path> pretrained_weights() const override;
  std::vector<DataArtifact> artifacts() const override;
  std::vector<std::int64_t> end_tokens() const override;

 protected:
  static constexpr std::int64_t kMaxLayers = 4096;

  // `keys` are those of config.json that a job can set.
  LanguageModel(const Config& section, std::string architecture, Config::Names keys);

  bool pretrained() const { return folder_.has_value(); }
  const Config& stored() const { return stored_; }
  // The job's value, else config.json's, else an absent one of the job.
  Config setting(const std::string& key) const;

  // Each of these also records the value for the config.json that the job writes.
  std::int64_t size(const std::string& key, std::optional<std::int64_t> fallback = std::nullopt);
  double number(const std::string& key, double fallback, const Config::Bounds& bounds);
  bool flag(const std::string& key, bool fallback);
  std::string choice(const std::string& key, const std::string& fallback, const Config::Names& allowed);
  // `json` is the value's text; "null" removes the key.
  void record(const std::string& key, std::string json);
  // Refuses a config.json in which `key` is set to anything but `supported`.
  void require(const std::string& key, const std::string& supported) const;

  // Scores from the last hidden state, by the embedding table or by `lm_head.weight`.
  ValueId head(ModelBuilder& builder, ValueId hidden, ValueId embedding) const;

  std::int64_t vocabulary_ = 0;
  std::int64_t positions_ = 0;
  bool tied_ = false;
  double initializer_range_ = 0;

 private:
  Config section_;
  std::string architecture_;
  std::optional<std::filesystem::path> folder_;
  Config stored_;
  std::vector<std::pair<std::string, std::string>> recorded_;
};

}  // namespace trainrun
