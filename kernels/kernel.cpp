#include "kernels/kernel.h"

namespace trainrun {

std::string KernelSpec::to_string() const {
  const auto list = [](const std::vector<TensorSpec>& specs) {
    std::string text;
    for (const TensorSpec& spec : specs) {
      text += " " + std::string(name_of(spec.dtype)) + trainrun::to_string(spec.shape);
    }
    return text;
  };
  return name + " " + attributes.to_string() + "of" + list(inputs) + " to" + list(outputs);
}

}  // namespace trainrun
