#pragma once

#include "core/data/dataset.h"
#include "tests/core/io/file_fixture.h"

namespace trainrun::testing {

using Floats = std::vector<float>;
using Ints = std::vector<std::int32_t>;

template <typename T = float>
std::vector<T> input_of(const Dataset& data, std::int64_t index,
                        std::optional<Augmentation> augmentation = {}) {
  std::vector<T> values(data.input_spec().count());
  data.read_input(index, augmentation, values.data());
  return values;
}

template <typename T = std::int32_t>
std::vector<T> label_of(const Dataset& data, std::int64_t index) {
  std::vector<T> values(data.label_spec().count());
  data.read_label(index, values.data());
  return values;
}

inline DataNeeds language_model(std::int64_t vocabulary, std::int64_t positions) {
  return {DataNeeds::Inputs::ids, DataNeeds::Labels::next_token, vocabulary, positions};
}

class DataTest : public FileTest {
 protected:
  // A `data` section with these keys, in a job file in the test's folder.
  Config section(const std::string& keys) const {
    return Config::parse("data: {" + keys + "}", dir_ / "job.yml")["data"];
  }
  Data open(const std::string& keys) const { return open_data(section(keys), needs_); }

  DataNeeds needs_;
};

}  // namespace trainrun::testing
