// Hugging Face folders, in and out. The PyTorch tests compare the unchanged fixtures with transformers; here
// they are written in other ways that transformers reads alike.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "core/io/safetensors.h"
#include "tests/support/jobs.h"

namespace trainrun::testing {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::Pointwise;

fs::path model_fixtures() { return source_dir() / "tests/e2e/training/fixtures"; }

class Folder : public ::testing::Test {
 protected:
  void start_from(const std::string& fixture) {
    fs::remove_all(model_);
    fs::copy(model_fixtures() / fixture, model_);
    job_ = "device: cpu\nmodel: {type: " + fixture.substr(0, fixture.find('_')) + ", from: model}\n" +
           "data: {format: npy, train: '" + (model_fixtures() / "tokens.npy").string() + "'}\n";
  }

  // A Llama on bytes, in which '|' and '~' have the ids 124 and 126.
  void start_from_bytes() {
    job_ = "device: cpu\ndata: {format: jsonl, train: texts.jsonl, sequence_length: 16}\n";
    folder_.write("texts.jsonl", R"({"prompt": "hi:", "completion": "y~s"})");
    const JobResult base =
        run({"model={type: llama, vocab_size: 256, hidden_size: 16, intermediate_size: 32, "
             "num_hidden_layers: 1, num_attention_heads: 2}",
             "train.steps=0"});
    fs::rename(base.folder, model_);
    job_ += "model: {type: llama, from: model}\n";
  }

  void patch(const std::string& name, const std::string& changes) const {
    json content = fs::exists(model_ / name) ? json::parse(read_text(model_ / name)) : json::object();
    content.merge_patch(json::parse(changes));
    // As Python writes it, with every other character escaped.
    folder_.write("model/" + name, content.dump(2, ' ', true));
  }

  void rewrite_weights(const std::function<std::vector<std::string>(const std::string&)>& names_for) const {
    const SafetensorsReader old(model_ / "model.safetensors");
    const Tensors values = read_tensors(model_ / "model.safetensors");
    std::vector<SafetensorsWriter::Entry> entries;
    for (const std::string& name : old.names()) {
      for (const std::string& each : names_for(name)) entries.push_back({each, *old.shape_of(name)});
    }
    SafetensorsWriter writer(model_ / "model.safetensors", entries);
    for (const auto& [name, tensor] : values) {
      for (const std::string& each : names_for(name))
        writer.write(each, {0, std::ssize(tensor)}, tensor.data());
    }
    writer.commit();
  }

  JobResult run(const Overrides& overrides) {
    return run_job(folder_.write("job.yml", job_ + "train: {batch_size: 4, steps: 2, threads: 1}\n"),
                   overrides, folder_ / std::to_string(++runs_));
  }
  JobResult train(Overrides overrides = {}) {
    overrides.push_back("optimizer={type: sgd, lr: 0.1}");
    return run(overrides);
  }

  static json exported(const JobResult& result, const std::string& name) {
    return json::parse(read_text(result.folder / name));
  }

  TempDir folder_;
  fs::path model_ = folder_ / "model";
  std::string job_;
  int runs_ = 0;
};

TEST_F(Folder, AHeadThatDiffersFromTheEmbeddingIsKeptUnderATiedConfig) {
  for (const std::string fixture : {"gpt2_untied_fp16", "llama_grouped_bf16_shards"}) {
    start_from(fixture);
    const JobResult expected = train();
    patch("config.json", R"({"tie_word_embeddings": true})");
    const JobResult result = train();
    EXPECT_TRUE(identical(result, expected)) << fixture;
    EXPECT_EQ(exported(result, "config.json")["tie_word_embeddings"], false);
  }
}

TEST_F(Folder, AHeadThatEqualsTheEmbeddingStaysTied) {
  start_from("llama_3_tied");
  const JobResult expected = train();
  rewrite_weights([](const std::string& name) {
    return name.ends_with("embed_tokens.weight") ? std::vector<std::string>{name, "lm_head.weight"}
                                                 : std::vector{name};
  });
  EXPECT_TRUE(identical(train(), expected));
}

TEST_F(Folder, NamesMayCarryThePrefixesOfCompileAndDataParallel) {
  start_from("llama_yarn");
  const JobResult expected = train();
  for (const std::string prefix : {"_orig_mod.", "module.", "_orig_mod.module."}) {
    start_from("llama_yarn");
    rewrite_weights([&](const std::string& name) { return std::vector{prefix + name}; });
    EXPECT_TRUE(identical(train(), expected)) << prefix;
  }
}

TEST_F(Folder, TheInnerRopeThetaWins) {
  start_from("llama_yarn");
  const JobResult expected = train();
  const json inner = json::parse(read_text(model_ / "config.json")).at("rope_parameters");
  patch("config.json", R"({"rope_theta": 50})");
  const JobResult result = train();
  EXPECT_TRUE(identical(result, expected));
  EXPECT_EQ(exported(result, "config.json")["rope_theta"], inner.at("rope_theta"));
  EXPECT_NE(train({"model.rope_theta=50"}).losses, expected.losses);
  patch("config.json", json{{"rope_scaling", inner}, {"rope_parameters", {{"rope_theta", 70}}}}.dump());
  EXPECT_TRUE(identical(train(), expected));
}

TEST_F(Folder, ThePaddingRowGetsNoGradient) {
  constexpr std::int64_t kPadding = 20, kWidth = 8;
  const std::string table = "model.embed_tokens.weight";
  start_from("llama_yarn");
  const std::vector<float> start = train({"train.steps=0"}).weights.at(table);
  std::vector<float> expected = train({"train.steps=1"}).weights.at(table);
  ASSERT_NE(expected.at(kPadding * kWidth), start.at(kPadding * kWidth));
  std::copy_n(start.begin() + kPadding * kWidth, kWidth, expected.begin() + kPadding * kWidth);
  for (const std::int64_t id : {kPadding, kPadding - 23}) {
    patch("config.json", json{{"pad_token_id", id}}.dump());
    EXPECT_EQ(train({"train.steps=1"}).weights.at(table), expected) << id;
  }
  EXPECT_TRUE(matches(train({on_nodes({2}), "strategy={name: tensor_parallel, replicate: ['*.self_attn*']}"}),
                      train()));
}

TEST_F(Folder, AnyJsonIsAValidConfig) {
  start_from("gpt2");
  const JobResult expected = train();
  patch("config.json", R"({"_name_or_path": "made with \ud83e\udd17 \u007f"})");
  folder_.write("model/config.json", R"({"n_layer": 9,)" + read_text(model_ / "config.json").substr(1));
  const JobResult result = train();
  EXPECT_TRUE(identical(result, expected));
  EXPECT_EQ(exported(result, "config.json")["_name_or_path"], "made with 🤗 \x7f");
}

TEST_F(Folder, FineTuningHasItsOwnDefaultsAndPrintsThem) {
  start_from("llama_yarn");
  const JobResult result = run({});
  EXPECT_THAT(result.learning_rates, Pointwise(DoubleNear(1e-12), std::vector{5e-5, 2.5e-5}));
  EXPECT_THAT(result.process.err,
              HasSubstr("optimizer.lr=5e-5, optimizer.schedule.type=linear, train.clip_grad_norm=1"));
  EXPECT_TRUE(identical(result, run({"optimizer={lr: 5e-5, schedule: linear}", "train.clip_grad_norm=1"})));
  const JobResult own = run({"optimizer.lr=0.01", "train.clip_grad_norm=0"});
  EXPECT_THAT(own.learning_rates, ElementsAre(0.01, 0.01));
  EXPECT_THAT(own.process.err, Not(HasSubstr("fine-tuning")));
  EXPECT_NE(own.weights, run({"optimizer.lr=0.01"}).weights);
}

TEST_F(Folder, TheTrainedEndTokenIsAnExportedStopToken) {
  start_from_bytes();
  patch("tokenizer_config.json", R"({"eos_token": "|"})");
  patch("config.json", R"({"eos_token_id": 5})");
  patch("generation_config.json", R"({"eos_token_id": [5, 6], "top_k": 3})");
  const JobResult result = train();
  EXPECT_EQ(exported(result, "config.json")["eos_token_id"], json({124, 5}));
  EXPECT_EQ(exported(result, "generation_config.json"),
            json::parse(R"({"eos_token_id": [124, 5, 6], "top_k": 3})"));
}

TEST_F(Folder, GenerationStopsAtEveryIdOfTheGenerationConfig) {
  start_from_bytes();
  patch("generation_config.json", R"({"eos_token_id": [5, 126]})");
  const JobResult result = run({"optimizer.lr=0.02", "train.steps=40"});
  const auto answer = [&] { return run_trainrun({"generate", result.folder, "--prompt", "hi:"}).out; };
  EXPECT_EQ(answer(), "hi:y\n");
  fs::remove(result.folder / "generation_config.json");
  EXPECT_EQ(answer(), "hi:y~s\n");
}

TEST_F(Folder, APromptGetsNoSecondStartToken) {
  start_from_bytes();
  patch("tokenizer.json",
        R"({"post_processor": {"type": "TemplateProcessing", "special_tokens": {"|": {"ids": [124]}},
                              "single": [{"SpecialToken": {"id": "|"}}, {"Sequence": {"id": "A"}}]}})");
  const JobResult result = train({"train.steps=0", "model.max_position_embeddings=16"});
  const auto refusal = [&](const std::string& prompt) {
    return run_trainrun({"generate", result.folder, "--prompt", prompt}).err;
  };
  for (const std::string start : {"", "|"})
    EXPECT_THAT(refusal(start + std::string(20, 'a')), HasSubstr("has 21 tokens"));
}

TEST_F(Folder, EveryChatTemplateIsExported) {
  start_from_bytes();
  for (const std::string name : {"chat_template.jinja", "additional_chat_templates/tools.jinja"})
    folder_.write("model/" + name, "{{ " + name + " }}");
  const JobResult result = train();
  ASSERT_EQ(result.process.status, 0) << result.process;
  for (const std::string name : {"chat_template.jinja", "additional_chat_templates/tools.jinja"})
    EXPECT_EQ(read_text(result.folder / name), "{{ " + name + " }}");
}

}  // namespace
}  // namespace trainrun::testing
