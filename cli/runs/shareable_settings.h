#pragma once

#include <map>
#include <string>

#include "core/config/config.h"

namespace trainrun {

enum class ListsAs : std::uint8_t { kOneValue, kItems };

// The settings in these sections of a job, by dotted keys, for others to see. They are without `tracking` and
// any `env`. A value is "(hidden)" if its key suggests a secret, and a URL loses its login and its query,
// also inside a list. A list of plain values is always one value.
std::map<std::string, std::string> shareable_settings(const Config& job, const Config::Names& sections,
                                                      ListsAs lists);

}  // namespace trainrun
