#include "core/models/weights.h"

#include <fnmatch.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/base/hash.h"
#include "core/checkpoint/reader.h"
#include "core/io/atomic_file.h"
#include "core/runtime/parameter_store.h"

namespace trainrun {
namespace {

// A pattern also matches everything below the names that it matches.
bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
         fnmatch((pattern + ".*").c_str(), name.c_str(), 0) == 0;
}

}  // namespace

std::vector<InitialWeights::Stored> InitialWeights::tensors_in(const std::filesystem::path& path) {
  std::vector<Stored> tensors;
  if (std::error_code absent; !std::filesystem::exists(path / kManifestFile, absent)) {
    const auto file = std::make_shared<SafetensorsReader>(path);
    for (const std::string& name : file->names()) {
      tensors.push_back({path, name, *file->shape_of(name),
                         [=](Range run, float* target) { file->read(name, run, target); }});
    }
    return tensors;
  }
  const auto checkpoint = std::make_shared<CheckpointReader>(path);
  checkpoint->verify();
  for (const std::string& name : checkpoint->names()) {
    if (!name.starts_with(kWeightPrefix)) continue;
    tensors.push_back(
        {path, name.substr(name.find('/') + 1), *checkpoint->shape_of(name), [=](Range run, float* target) {
           checkpoint->read(name, {&run, 1}, target);
         }});
  }
  return tensors;
}

InitialWeights::InitialWeights(const Config& section, const Model& model,
                               const std::vector<Parameter>& parameters, std::uint64_t seed)
    : seed_(seed) {
  for (const Parameter& parameter : parameters) {
    if (parameter.imported) add_to_fingerprint(parameter);
  }
  std::vector<std::filesystem::path> files;
  if (const auto pretrained = model.pretrained_weights()) files.push_back(*pretrained);
  if (section["weights"].present()) files.push_back(section["weights"].path());
  if (files.empty()) return;

  std::string left_over;
  std::map<std::string, const Parameter*> by_name;
  for (const Parameter& parameter : parameters) by_name[parameter.name] = &parameter;
  for (const std::filesystem::path& path : files) {
    for (const Stored& tensor : tensors_in(path)) {
      const std::optional<std::string> meant = model.parameter_for(tensor.name);
      if (!meant) continue;
      // Names are sorted, so in a file that has both, an embedding comes after the head that is tied to it.
      stored_[*meant] = tensor;
      if (!by_name.contains(*meant))
        left_over =
            fmt::format("{}: the model has no place for the tensor '{}'.", path.string(), tensor.name);
    }
  }

  for (const Parameter& parameter : parameters) {
    if (parameter.role == Parameter::Role::cache) continue;
    const auto found = stored_.find(parameter.name);
    if (found == stored_.end()) {
      if (parameter.imported) continue;
      throw InputError("{}: the tensor '{}' of shape {} is missing. Check that the file is for this model.",
                       files.front().string(), parameter.name, to_string(parameter.shape));
    }
    const Stored& tensor = found->second;
    if (tensor.shape != parameter.shape) {
      throw InputError("{}: the tensor '{}' has shape {}, and the model needs {}. Check the model's sizes.",
                       tensor.file, tensor.name, to_string(tensor.shape), to_string(parameter.shape));
    }
    add_to_fingerprint(parameter);
  }
  if (!left_over.empty()) throw InputError("{} Check that the file is for this model.", left_over);
}

void InitialWeights::read(const Parameter& parameter, Range global, float* target) const {
  const auto found = stored_.find(parameter.name);
  if (found == stored_.end()) return initial_values(parameter, seed_, global, target);
  found->second.read(global, target);
}

void InitialWeights::add_to_fingerprint(const Parameter& parameter) {
  std::vector<float> values(std::min<std::int64_t>(element_count(parameter.shape), 1024));
  read(parameter, {0, std::ssize(values)}, values.data());
  fingerprint_ = hash_bytes(bytes_of(values.data(), values.size()), fingerprint_);
}

std::int64_t count_weights(const std::vector<Parameter>& parameters) {
  std::int64_t count = 0;
  for (const Parameter& parameter : parameters) {
    if (parameter.role == Parameter::Role::weight) count += element_count(parameter.shape);
  }
  return count;
}

void freeze_parameters(const Config& patterns, std::vector<Parameter>& parameters) {
  for (const Config& item : patterns.items()) {
    const std::string pattern = item.text();
    bool matched = false;
    for (Parameter& parameter : parameters) {
      if (!matches(pattern, parameter.name)) continue;
      matched = true;
      parameter.trainable = false;
    }
    if (!matched && !parameters.empty()) {
      item.fail(
          fmt::format("matches no parameter. Their names run from '{}' to '{}', and * stands for anything.",
                      parameters.front().name, parameters.back().name));
    }
  }
}

}  // namespace trainrun
