#include <gmock/gmock.h>

#include <fstream>
#include <set>

#include "cli/runs/shareable_settings.h"
#include "cli/tracking/metrics_backlog.h"
#include "cli/tracking/mlflow_limits.h"
#include "core/base/error.h"
#include "core/io/unicode.h"
#include "tests/support/files.h"

namespace trainrun {
namespace {

TEST(MlflowLimits, NamesAreAllowedAndStayDifferent) {
  EXPECT_EQ(mlflow_name("train/", "grad_norm"), "train/grad_norm");
  std::set<std::string> seen;
  for (const std::string& name : std::vector<std::string>{"a_b", "a/b", "a%b", "a\nb", "", ".", "..", "\xff",
                                                          std::string(300, 'x'), std::string(301, 'x')}) {
    const std::string allowed = mlflow_name("train/", name);
    EXPECT_THAT(allowed, ::testing::MatchesRegex("train/[-._ a-z0-9]*[a-z0-9]"));
    EXPECT_LE(allowed.size(), 250);
    EXPECT_TRUE(seen.insert(allowed).second) << allowed;
  }
}

TEST(MlflowLimits, ValuesAreCutBetweenCharacters) {
  std::string accents;
  for (int count = 0; count < 4000; ++count) accents += "\xc3\xa9";
  const std::string cut = mlflow_value(accents);
  EXPECT_LE(cut.size(), 5000);
  EXPECT_EQ(valid_utf8_length(cut), cut.size());
}

TEST(TrackedSettings, HideOnlySecrets) {
  const Config job =
      Config::parse("a: {eos_token: 2, Token: x, system: 'See a://b:c@d/e@f or g://h. Mail i@j.'}");
  EXPECT_EQ(
      shareable_settings(job, {"a"}, ListsAs::kOneValue),
      (std::map<std::string, std::string>{
          {"a.eos_token", "2"}, {"a.Token", "(hidden)"}, {"a.system", "See a://d/e@f or g://h. Mail i@j."}}));
}

TEST(TrackedSettings, HaveNoSecretsOfPlugins) {
  const Config job = Config::parse(
      "a: {slack_token: x, passwd: x, rate: 2}\nb: [{name: c, auth: {user: x}}, zero]\ntracking: {mlflow: "
      "x}");
  EXPECT_EQ(shareable_settings(job, {"a", "b", "tracking"}, ListsAs::kOneValue),
            (std::map<std::string, std::string>{{"a.slack_token", "(hidden)"},
                                                {"a.passwd", "(hidden)"},
                                                {"a.rate", "2"},
                                                {"b", "[{name: c, auth: (hidden)}, zero]"}}));
}

TEST(MlflowLimits, BatchesFitInCountAndBytes) {
  const nlohmann::json entries(std::vector(250, std::string(5000, '\1')));
  std::size_t total = 0;
  for (const nlohmann::json& batch : mlflow_batches(entries, 100)) {
    EXPECT_LT(batch.dump().size(), 1'000'000);
    total += batch.size();
  }
  EXPECT_EQ(total, 250);
  EXPECT_EQ(mlflow_batches(std::vector(201, 1), 100).size(), 3);
}

TEST(MetricsBacklog, ThatIsFarBehindKeepsEvenStepsTheNewestAndEveryEvaluation) {
  const testing::TempDir folder;
  std::string lines;
  for (int step = 1; step <= 20'011; ++step) {
    lines += fmt::format("{{\"event\":\"step\",\"step\":{},\"loss\":1}}\n", step);
    if (step % 1001 == 0) lines += fmt::format("{{\"event\":\"eval\",\"step\":{},\"loss\":1}}\n", step);
  }
  MetricsBacklog backlog({.step = 4, .evaluation = 1001});
  backlog.read(folder.write("metrics.jsonl", lines + R"({"event":"step","step":20012,"loss":1})"));
  std::map<std::string, std::vector<int>> steps;
  SentSteps sent;
  for (; !backlog.empty(); sent = backlog.confirm_batch()) {
    for (const nlohmann::json& metric : backlog.batch()) steps[metric["key"]].push_back(metric["step"]);
  }
  std::vector<int> expected;
  for (int step = 8; step < 20'011; step += 4) expected.push_back(step);
  expected.push_back(20'011);
  EXPECT_EQ(steps["train/loss"], expected);
  EXPECT_EQ(steps["eval/loss"].size(), 18);
  EXPECT_EQ(sent.step, 20'011);

  std::ofstream(folder / "metrics.jsonl", std::ios::app) << '\n';
  backlog.read(folder / "metrics.jsonl");
  EXPECT_EQ(backlog.batch().at(0)["step"], 20'012);
}

}  // namespace
}  // namespace trainrun
