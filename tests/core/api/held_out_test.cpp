// What a program's own data is evaluated on.
#include <gmock/gmock.h>

#include <set>
#include <trainrun/trainrun.hpp>
#include <utility>

namespace trainrun::api {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Job classifier(Data train, const std::string& data) {
  return {.model = [](Net& net, const Tensor& x) { return net.linear("scores", x, 2); },
          .train = std::move(train),
          .settings = "{device: cpu, train: {batch_size: 4}, data: {" + data + "}}"};
}

TEST(OwnData, ARandomShareIsHeldOutOfTraining) {
  std::set<std::int64_t> read;
  const Data sorted{.input = {1}, .size = 40, .read = [&](std::int64_t index, auto /*input*/, auto label) {
                      read.insert(index);
                      label[0] = index < 20 ? 0 : 1;
                    }};
  Trainer trainer(classifier(sorted, "eval_fraction: 0.1"));
  EXPECT_EQ(trainer.evaluate().samples, 4);
  const std::set<std::int64_t> held_out = std::exchange(read, {});
  ASSERT_EQ(held_out.size(), 4);
  EXPECT_LT(*held_out.begin(), 10);
  EXPECT_GE(*held_out.rbegin(), 30);

  // The last step would be followed by an evaluation.
  {
    Trainer training(classifier(sorted, "eval_fraction: 0.1"));
    for (int step = 0; step < 8; ++step) training.step();
  }
  EXPECT_GE(read.size(), 32);
  for (const std::int64_t index : held_out) EXPECT_FALSE(read.contains(index)) << index;
}

TEST(OwnData, SamplesWithoutTargetsHaveNoLoss) {
  const Data ignored{.input = {1},
                     .size = 8,
                     .read = [](std::int64_t, auto /*input*/, auto label) { label[0] = -100; },
                     .ignores_labels = true};
  const auto refusal = ThrowsMessage<std::runtime_error>(HasSubstr("no label counts in 8 samples"));
  EXPECT_THAT([&] { Trainer(classifier(ignored, "")).fit(); }, refusal);
  const Data zeros{.input = {1}, .size = 8, .read = [](std::int64_t, auto, auto) {}};
  EXPECT_THAT([&] { Trainer(classifier(zeros, "")).evaluate(ignored); }, refusal);
}

}  // namespace
}  // namespace trainrun::api
