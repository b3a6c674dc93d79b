#include "kernels/attributes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace trainrun {

Attributes& Attributes::set(const std::string& name, Value value) {
  values_[name] = std::move(value);
  return *this;
}

Attributes Attributes::with(const std::string& name, Value value) const {
  return Attributes(*this).set(name, std::move(value));
}

template <typename T>
T Attributes::get(std::string_view name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? T{} : std::get<T>(found->second);
}

std::int64_t Attributes::integer(std::string_view name) const { return get<std::int64_t>(name); }

double Attributes::real(std::string_view name) const { return get<double>(name); }

std::vector<std::int64_t> Attributes::integers(std::string_view name) const {
  return get<std::vector<std::int64_t>>(name);
}

std::vector<double> Attributes::reals(std::string_view name) const { return get<std::vector<double>>(name); }

std::string Attributes::to_string() const {
  std::string text;
  for (const auto& [name, value] : values_) {
    text += name + "=" + std::visit([](const auto& held) { return fmt::format("{} ", held); }, value);
  }
  return text;
}

}  // namespace trainrun
