#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

// What an MLflow server accepts. It refuses a whole batch for one entry that breaks these rules.

namespace trainrun {

inline constexpr std::size_t kMostMetricsInBatch = 1000;
inline constexpr std::size_t kMostSettingsInBatch = 100;

// `prefix` and `name` as the name of a metric, a parameter or a tag. A name that has to be changed gets a
// checksum of the original, so different names stay different.
std::string mlflow_name(const std::string& prefix, const std::string& name);

// The value of a setting, cut to a length that both a parameter and a tag may have.
std::string mlflow_value(std::string value);

// Deals the entries of a JSON array into arrays of at most `most` entries, which each fit one request.
std::vector<nlohmann::json> mlflow_batches(const nlohmann::json& entries, std::size_t most);

}  // namespace trainrun
