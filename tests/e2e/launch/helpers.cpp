#include "tests/e2e/launch/helpers.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <sstream>

#include "core/io/atomic_file.h"

namespace trainrun::testing {
namespace {

namespace fs = std::filesystem;

template <typename T>
std::string npy(const std::vector<T>& values, std::string_view dtype, std::string_view shape) {
  const std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': {}, }}", dtype, shape);
  return std::string("\x93NUMPY\x01\x00\x76\x00", 10) + fmt::format("{:<117}\n", header) +
         std::string(bytes_of(values.data(), values.size()));
}

std::vector<double> losses(const fs::path& run) {
  std::vector<double> values;
  const std::string text = read_text(run / "metrics.jsonl");
  const std::string key = "\"loss\":";
  for (auto at = text.find(key); at != std::string::npos; at = text.find(key, at + 1)) {
    values.push_back(std::stod(text.substr(at + key.size(), 30)));
  }
  return values;
}

// Every tensor of the file is fp32.
std::vector<double> weights(const fs::path& run) {
  const std::string bytes = read_text(run / "model.safetensors");
  std::uint64_t header = 0;
  bytes.copy(reinterpret_cast<char*>(&header), sizeof header);
  std::vector<float> values((bytes.size() - sizeof header - header) / sizeof(float));
  bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(float), sizeof header + header);
  return {values.begin(), values.end()};
}

double relative_distance(const std::vector<double>& a, const std::vector<double>& b) {
  if (a.size() != b.size() || b.empty()) return INFINITY;
  double difference = 0;
  double norm = 0;
  for (std::size_t i = 0; i < b.size(); ++i) {
    difference += (a[i] - b[i]) * (a[i] - b[i]);
    norm += b[i] * b[i];
  }
  return std::sqrt(difference / norm);
}

}  // namespace

Words operator+(Words left, const Words& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

Words sorted_lines(const std::string& text) {
  Words lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  std::ranges::sort(lines);
  return lines;
}

Words rank_program(const std::string& part) { return {fs::read_symlink("/proc/self/exe"), "--play", part}; }

Words stubborn_command() {
  return {"sh", "-c", "trap '' TERM INT HUP; setsid sleep 200 & echo pids $$ $! $PPID; exec sleep 200"};
}

std::vector<RankPids> wait_for_ranks(const Process& launcher, std::size_t count) {
  std::vector<RankPids> ranks;
  eventually([&] {
    ranks.clear();
    for (const std::string& line : sorted_lines(launcher.out())) {
      RankPids pids;
      std::istringstream numbers(line.substr(line.find("pids") + 4));
      if (numbers >> pids.rank >> pids.grandchild >> pids.agent) ranks.push_back(pids);
    }
    return ranks.size() >= count || !is_running(launcher.pid());
  });
  if (ranks.size() != count) throw std::runtime_error("the ranks did not start: " + launcher.err());
  return ranks;
}

bool any_running(const std::vector<RankPids>& ranks) {
  return std::ranges::any_of(ranks, [](const RankPids& pids) {
    return is_running(pids.rank) || is_running(pids.grandchild) || is_running(pids.agent);
  });
}

void write_training_job(const TempDir& folder) {
  std::mt19937 random(1);
  std::vector<float> inputs(100 * 6);
  std::vector<std::int64_t> labels(100);
  for (float& value : inputs) value = std::normal_distribution<float>()(random);
  for (std::int64_t& label : labels) label = static_cast<std::int64_t>(random() % 3);
  folder.write("data/x.npy", npy(inputs, "<f4", "(100, 6)"));
  folder.write("data/y.npy", npy(labels, "<i8", "(100,)"));
  folder.write("job.yml", R"(
device: cpu
model: {type: sequential, layers: [{linear: 16}, gelu, {linear: 3}]}
data: {format: npy, train: {inputs: data/x.npy, labels: data/y.npy}}
loss: cross_entropy
optimizer: {type: sgd, lr: 0.1}
train: {batch_size: 10, steps: 10, threads: 1}
)");
}

::testing::AssertionResult same_training(const fs::path& run, const fs::path& reference) {
  const double in_losses = relative_distance(losses(run), losses(reference));
  const double in_weights = relative_distance(weights(run), weights(reference));
  if (in_losses <= 1e-5 && in_weights <= 1e-5) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "losses differ by " << in_losses << ", weights by " << in_weights;
}

ProcessOptions LaunchTest::here(std::map<std::string, std::string> environment) const {
  // The keys of whoever runs the tests stay out of them.
  environment.emplace("SSH_AUTH_SOCK", "");
  return {folder_.path(), std::move(environment)};
}

ProcessResult LaunchTest::run(const Words& arguments, std::map<std::string, std::string> environment) const {
  return run_trainrun(arguments, here(std::move(environment)));
}

}  // namespace trainrun::testing
