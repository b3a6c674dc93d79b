#include "core/checkpoint/identity.h"

#include <charconv>

namespace trainrun {
namespace {

constexpr std::string_view kTensor = "tensor ";

// 0.10 and 1e-1 are one value.
std::string normalised(const std::string& text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool is_whole = text.find_first_not_of("0123456789") == std::string::npos;
  return error == std::errc() && *end == 0 && !is_whole ? fmt::format("{}", number) : text;
}

void add_values(const Config& value, const std::string& key, JobIdentity& identity) {
  if (value.is_scalar()) {
    if (value.inputs().empty()) identity[key] = normalised(value.text());
  } else if (value.is_list()) {
    const std::vector<Config> items = value.items();
    identity["the length of " + key] = std::to_string(items.size());
    for (std::size_t index = 0; index < items.size(); ++index) {
      const std::string item = fmt::format("{}.{}", key, index);
      // A layer's type is its only key, or all that there is of it.
      if (items[index].is_map() && items[index].keys().size() == 1) identity[item] = items[index].keys()[0];
      add_values(items[index], item, identity);
    }
  } else {
    for (const std::string& name : value.keys()) add_values(value[name], key + "." + name, identity);
  }
}

}  // namespace

JobIdentity identify(const Config& job, const std::vector<Parameter>& parameters, const Dataset& train) {
  JobIdentity identity{{"the number of training samples", std::to_string(train.size())},
                       {"the training data's fingerprint", fmt::format("{:016x}", train.fingerprint())},
                       {"optimizer.type", job["optimizer"]["type"].text()}};
  add_values(job["model"], "model", identity);
  for (const std::string& key : job["data"].keys()) {
    if (key != "train" && key != "eval") add_values(job["data"][key], "data." + key, identity);
  }
  for (const std::string key : {"seed", "batch_size"})
    add_values(job["train"][key], "train." + key, identity);
  for (const Parameter& parameter : parameters) {
    identity[std::string(kTensor) + parameter.name] =
        to_string(parameter.shape) + (parameter.trainable ? "" : ", not trained");
  }
  if (identity["optimizer.type"] == "sgd") {
    identity["the use of momentum"] = job["optimizer"]["momentum"].number(kAnyNumber) != 0 ? "on" : "off";
  }
  return identity;
}

void expect_same_job(const JobIdentity& saved, const JobIdentity& now, const std::string& checkpoint) {
  constexpr int kMostShown = 12;
  JobIdentity all = saved;
  all.insert(now.begin(), now.end());
  std::string differences;
  int count = 0;
  for (const auto& entry : all) {
    const std::string& key = entry.first;
    // A key that only one side has may be a later release's.
    if (!key.starts_with(kTensor) && !(saved.contains(key) && now.contains(key))) continue;
    const auto value_in = [&](const JobIdentity& side) {
      return side.contains(key) ? side.at(key) : "absent";
    };
    if (value_in(saved) != value_in(now) && ++count <= kMostShown) {
      differences += fmt::format("\n  {} was {}, and is now {}", key, value_in(saved), value_in(now));
    }
  }
  if (count == 0) return;
  if (count > kMostShown) differences += fmt::format("\n  and {} more", count - kMostShown);
  throw InputError(
      "{0} is of another model or other data:{1}\nUndo that, or start a new run from its weights, without "
      "--resume: --set "
      "model.weights={0}",
      checkpoint, differences);
}

}  // namespace trainrun
