#include "core/runtime/backends.h"

#include "core/base/error.h"
#include "core/base/modules.h"
#include "kernels/cpu/cpu_accelerator.h"

namespace trainrun {
namespace {

auto backend_modules() { return find_modules("backends", "TRAINRUN_BACKEND_PATH"); }

}  // namespace

std::vector<std::string> backend_names() {
  std::vector<std::string> names{"cpu", kPreferredBackend};
  for (const auto& [name, path] : backend_modules()) {
    if (name != kPreferredBackend) names.push_back(name);
  }
  return names;
}

const Accelerator& load_backend(const std::string& name) {
  if (name == "cpu") return cpu_accelerator();
  const auto modules = backend_modules();
  if (!modules.contains(name)) throw Error("this build of trainrun has no {} back end", name);
  const auto entry = reinterpret_cast<decltype(&trainrun_accelerator)>(
      load_symbol(modules.at(name), "trainrun_accelerator"));
  const Accelerator& accelerator = *entry();
  accelerator.devices();
  return accelerator;
}

std::string read_device(const Config& device) {
  const std::vector<std::string> backends = backend_names();
  Config::Names choices(backends.begin(), backends.end());
  choices.emplace_back("auto");
  return device.choice_or("auto", choices);
}

SettledDevice settle_device(const Config& device, int devices_needed) {
  const std::string asked = read_device(device);
  SettledDevice settled{asked == "auto" ? kPreferredBackend : asked, ""};
  try {
    const Accelerator& accelerator = load_backend(settled.name);
    accelerator.open({.index = devices_needed - 1});
    if (asked == "auto") settled.remark = "\nThe device is cuda: " + accelerator.devices().at(0).name + ".";
  } catch (const std::runtime_error& error) {
    if (asked != "auto")
      device.fail(fmt::format("is {}, but {}. Use 'device: cpu' or 'auto'.", asked, error.what()));
    settled = {"cpu", fmt::format("\nThe device is cpu, since {}.", error.what())};
  }
  device.set_text(settled.name);
  return settled;
}

}  // namespace trainrun
