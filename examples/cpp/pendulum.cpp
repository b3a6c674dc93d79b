// Learns a pendulum's motion from a simulator. Run it alone, or as `trainrun -c cluster.yml ./pendulum`.
#include <cmath>
#include <cstdio>
#include <random>
#include <trainrun/trainrun.hpp>

namespace tr = trainrun::api;

// From angle, speed and torque to how the first two change in 0.1 s.
void simulate(std::int64_t index, std::span<float> state, std::span<float> change) {
  std::mt19937_64 random(index);
  for (float& value : state) value = std::uniform_real_distribution<float>(-3, 3)(random);
  for (int tick = 0; tick < 10; ++tick) {
    change[1] += 0.01F * (state[2] - 9.81F * std::sin(state[0] + change[0]));
    change[0] += 0.01F * (state[1] + change[1]);
  }
}

const tr::CustomOp softsign{.forward =
                                [](const auto& in, std::span<float> y) {
                                  for (std::size_t i = 0; i < y.size(); ++i)
                                    y[i] = in[0][i] / (1 + std::abs(in[0][i]));
                                },
                            .backward =
                                [](const auto& in, std::span<const float> dy, const auto& gradients) {
                                  for (std::size_t i = 0; i < dy.size(); ++i)
                                    gradients[0][i] = dy[i] / std::pow(1 + std::abs(in[0][i]), 2.0F);
                                }};

tr::Tensor model(tr::Net& net, const tr::Tensor& state) {
  const tr::Tensor angle = slice(state, 0, 0, 1);
  const tr::Tensor features = tr::concat({state, sin(angle), cos(angle)}, 0);
  const tr::Tensor hidden = net.apply(softsign, {net.linear("in", features, 64)});
  return net.layers("out", hidden, "[{linear: 64}, gelu, {linear: 2}]");
}

int main() {
  const auto unseen = [](std::int64_t index, auto state, auto change) { simulate(~index, state, change); };
  tr::Trainer trainer({
      .model = model,
      .train = tr::Data{.input = {3}, .label = {2}, .read = simulate},
      .eval = tr::Data{.input = {3}, .label = {2}, .size = 1000, .read = unseen},
      .settings = "{loss: mse, optimizer: {lr: 3e-3}, train: {batch_size: 64, steps: 5000, eval_every: 100}}",
      .on_evaluation =
          [](tr::Trainer& self, const tr::Evaluation& result) {
            if (result.loss < 1e-4) self.stop();
          },
  });
  trainer.fit();
  trainer.save("pendulum.safetensors");
  const tr::Evaluation result = trainer.evaluate();
  const std::vector<float> change = trainer.predict(std::vector<float>{1, 0, 0});
  if (trainer.rank() == 0)
    std::printf("Error %.1e after %ld steps. From 1 rad, the speed becomes %.2f.\n", result.loss, result.step,
                change[1]);
}
