#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace trainrun {

// The named constants of an op or a kernel. An absent attribute reads as zero, false or empty.
class Attributes {
 public:
  using Value = std::variant<std::int64_t, double, std::vector<std::int64_t>, std::vector<double>>;

  Attributes() = default;
  Attributes(std::initializer_list<std::pair<const std::string, Value>> values) : values_(values) {}

  Attributes& set(const std::string& name, Value value);
  Attributes with(const std::string& name, Value value) const;

  std::int64_t integer(std::string_view name) const;
  bool flag(std::string_view name) const { return integer(name) != 0; }
  double real(std::string_view name) const;
  float real32(std::string_view name) const { return static_cast<float>(real(name)); }
  std::vector<std::int64_t> integers(std::string_view name) const;
  std::vector<double> reals(std::string_view name) const;

  // Equal exactly when the attributes are.
  std::string to_string() const;

 private:
  template <typename T>
  T get(std::string_view name) const;

  std::map<std::string, Value, std::less<>> values_;
};

}  // namespace trainrun
