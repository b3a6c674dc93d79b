#pragma once

#include <set>
#include <string>

#include "core/onnx/file.h"

// A file does not say which of its initializers were parameters, so that is told from their uses.

namespace trainrun::onnx {

// Exporters store equal tensors once, such as the ones that every new layer norm starts with. This gives each
// use its own again: wherever an Identity stands for a weight, or all of a shared weight's values are equal.
void untie_weights(File& file);

std::set<std::string> find_weights(const File& file);

}  // namespace trainrun::onnx
