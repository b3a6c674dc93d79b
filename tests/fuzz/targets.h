#pragma once

#include <string>
#include <string_view>

namespace trainrun::testing {

// Feeds the bytes to a parser: npy, idx, safetensors, manifest, wire or server. Returns whether it took them.
// Anything but that or one of our own errors is a finding.
bool try_parser(const std::string& name, std::string_view bytes);

}  // namespace trainrun::testing
