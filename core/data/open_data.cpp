#include "core/base/error.h"
#include "core/data/dataset.h"
#include "core/data/formats.h"

namespace trainrun {
namespace {

void expect_same_shape(const Data& data, std::string_view part, const TensorSpec& train,
                       const TensorSpec& eval) {
  if (train == eval) return;
  throw InputError(
      "{}: a sample's {} has the shape {}, but in the training data ({}) it has {}. They must agree.",
      data.eval->source(), part, to_string(eval.shape), data.train->source(), to_string(train.shape));
}

}  // namespace

Data open_data(const Config& section, const DataNeeds& needs) {
  section["format"].choice({"idx", "npy"});
  Data data = open_array_data(section, needs, Splits::both);
  data.shuffle = section["shuffle"].flag_or(true);
  if (data.eval) {
    expect_same_shape(data, "input", data.train->input_spec(), data.eval->input_spec());
    expect_same_shape(data, "label", data.train->label_spec(), data.eval->label_spec());
  }
  return data;
}

}  // namespace trainrun
