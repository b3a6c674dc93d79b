#include "kernels/fused_parts.h"

#include <numeric>

namespace trainrun {

std::vector<void*> KernelPart::buffers(void* const* fused, void* workspace) const {
  std::vector<void*> own;
  own.reserve(operands.size() + 1);
  for (const std::size_t operand : operands) own.push_back(fused[operand]);
  own.push_back(workspace);
  return own;
}

std::vector<KernelPart> parts_of(const KernelSpec& spec) {
  if ((spec.name != "norm_grad" && spec.name != "activation_grad") || spec.outputs.size() == 1) return {};
  const std::size_t dx = spec.inputs.size();
  std::vector<KernelPart> parts;
  const auto add = [&](const std::string& name, std::vector<std::size_t> operands, std::size_t output) {
    KernelSpec part{name, spec.attributes, {}, {spec.outputs.at(output)}};
    for (const std::size_t operand : operands)
      part.inputs.push_back(operand == dx ? spec.outputs[0] : spec.inputs.at(operand));
    operands.push_back(dx + output);
    parts.push_back({std::move(part), std::move(operands)});
  };

  std::size_t next_output = 1;
  if (spec.attributes.flag("weight_grad")) add("norm_weight_grad", {0, 1, 2}, next_output++);
  if (spec.attributes.flag("bias_grad")) add("column_sum", {0}, next_output++);
  std::vector<std::size_t> inputs(dx);
  std::iota(inputs.begin(), inputs.end(), 0);
  add(spec.name, inputs, 0);
  if (spec.attributes.flag("column_sums")) add("column_sum", {dx}, next_output);
  return parts;
}

}  // namespace trainrun
