#include "core/onnx/trained_tensors.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/models/freezing.h"
#include "core/models/rules.h"
#include "core/onnx/initializers.h"

namespace trainrun::onnx {
namespace {

std::string quoted_for_yaml(std::string_view text) {
  std::string quoted = "'";
  for (const char letter : text) quoted.append(letter == '\'' ? 2 : 1, letter);
  return quoted + "'";
}

std::string pattern_for(std::string_view name) {
  std::string pattern;
  for (const char letter : name) {
    if (std::string_view("*?[\\").find(letter) != std::string_view::npos) pattern += '\\';
    pattern += letter;
  }
  return pattern;
}

}  // namespace

TrainedTensors::TrainedTensors(const Config& section, const File& file, const Import& import)
    : section_(section), file_(file), weights_(find_weights(file)) {
  if (follows_first_rules(section)) {
    trained_ = weights_;
    return;
  }
  const TrainingChoice choice(section);
  for (const auto& [name, role] : find_tensor_roles(file, import)) {
    candidates_.push_back(name);
    const std::optional<bool> chosen = choice.trains(name);
    if (!chosen && role == TensorRole::unknown) unsettled_.push_back(name);
    if (!chosen.value_or(role == TensorRole::parameter)) continue;
    trained_.insert(name);
    if (file.initializers.at(name).type == kFloat32) weights_.insert(name);
  }
}

void TrainedTensors::expect_settled() const {
  for (const std::string& name : trained_) {
    if (weights_.contains(name)) continue;
    throw InputError(
        "{}: the weight '{}' is not float32, so it cannot be trained. Export the model in float32, or "
        "name it in 'model.freeze'.",
        file_.path.string(), name);
  }
  if (!unsettled_.empty()) throw InputError("{}", question());
}

std::string TrainedTensors::question() const {
  constexpr std::size_t kMostDescribed = 20;
  std::string described;
  for (std::size_t index = 0; index < std::min(unsettled_.size(), kMostDescribed); ++index) {
    const std::string& name = unsettled_[index];
    described += fmt::format("\n  '{}' of shape {}", name, to_string(file_.initializers.at(name).shape));
    const auto reader = std::ranges::find_if(
        file_.nodes, [&](const Node& node) { return std::ranges::count(node.inputs, name) > 0; });
    if (reader != file_.nodes.end())
      described += fmt::format(", in the {} node '{}'", reader->op, reader->name);
  }
  if (unsettled_.size() > kMostDescribed)
    described += fmt::format("\n  and {} more", unsettled_.size() - kMostDescribed);

  std::string lines;
  for (const bool trains : {false, true}) {
    const char* key = trains ? "train" : "freeze";
    std::vector<std::string> patterns;
    for (const Config& item : section_[key].items()) patterns.push_back(quoted_for_yaml(item.text()));
    for (const std::string& name : unsettled_) {
      if (weights_.contains(name) == trains) patterns.push_back(quoted_for_yaml(pattern_for(name)));
    }
    lines += fmt::format("\n  {}: [{}]", key, fmt::join(patterns, ", "));
  }
  return fmt::format(
      "{}: does not say whether these tensors are parameters, or buffers and constants:{}\n"
      "Name each parameter in 'model.train' and each of the others in 'model.freeze'. Paste these lines "
      "under "
      "'model:', and move the names that this guess has wrong:{}",
      file_.path.string(), described, lines);
}

}  // namespace trainrun::onnx
