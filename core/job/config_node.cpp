#include "core/job/config_node.h"

#include <fmt/core.h>

#include <algorithm>

namespace trainrun {

std::string ConfigPlace::describe() const {
  return source->has_lines && line > 0 ? fmt::format("{}:{}:{}", source->name, line, column) : source->name;
}

bool ConfigNode::present() const {
  if (kind != Kind::kUnwritten && kind != Kind::kNull) return true;
  return std::ranges::any_of(entries, [](const auto& entry) { return entry.second->present(); });
}

ConfigNode::Ptr ConfigNode::find(std::string_view key) const {
  for (const auto& [name, value] : entries) {
    if (name == key) return value;
  }
  return nullptr;
}

ConfigNode::Ptr ConfigNode::find_or_add(std::string_view key) {
  if (Ptr value = find(key)) return value;
  auto value = std::make_shared<ConfigNode>();
  value->place = place;
  entries.emplace_back(key, value);
  return value;
}

}  // namespace trainrun
