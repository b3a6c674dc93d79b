#pragma once

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/config/config.h"
#include "tests/support/chat_folder.h"
#include "tests/support/jobs.h"

namespace trainrun::testing {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::UnorderedElementsAre;

class NewJob : public ::testing::Test {
 protected:
  ProcessResult new_job(const std::string& data, std::vector<std::string> more = {}) {
    fs::remove(folder_ / "job.yml");
    more.insert(more.begin(), {"new-job", data});
    return run_trainrun(more, {folder_.path()});
  }

  Config job_for(const std::string& data, const std::vector<std::string>& more = {}) {
    const ProcessResult result = new_job(data, more);
    EXPECT_EQ(result.status, 0) << result;
    return Config::load({folder_ / "job.yml"}, {});
  }

  // The best evaluation of a short run of the job that was written last.
  Evaluation train(Overrides overrides = {"train.steps=150"}) {
    overrides.insert(overrides.end(), {"nodes=null", "train.threads=1", "checkpoint=false", "device=cpu"});
    const JobResult result = run_job(folder_ / "job.yml", overrides, folder_ / fmt::format("run{}", ++runs_));
    EXPECT_EQ(result.process.status, 0) << result.process;
    if (result.evaluations.empty()) return {.loss = NAN};
    return std::ranges::min(result.evaluations, {}, &Evaluation::loss);
  }

  static std::vector<std::string> texts_in(const Config& list) {
    std::vector<std::string> texts;
    for (const Config& item : list.items()) texts.push_back(item.text());
    return texts;
  }

  static std::string rows(int count, const std::function<std::string(int)>& row) {
    std::string text;
    for (int index = 0; index < count; ++index) text += row(index) + '\n';
    return text;
  }

  // Stands in for a model of the hub.
  Overrides with_tiny_model(const std::string& more = "") {
    write_chat_tokenizer(folder_, "tokenizer");
    return {"model=null",
            fmt::format("model={{type: gpt2, n_layer: 1, n_embd: 8, n_head: 1, vocab_size: {}{}}}",
                        kChatVocabulary, more),
            "data.tokenizer=" + (folder_ / "tokenizer").string(), "train.steps=2"};
  }

  TempDir folder_;
  int runs_ = 0;
};

}  // namespace trainrun::testing
