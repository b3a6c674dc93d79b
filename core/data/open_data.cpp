#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "core/data/dataset.h"
#include "core/data/formats.h"

namespace trainrun {
namespace {

struct Format {
  std::string_view name;
  Data (*open)(const DataRequest&);
  NewInputs (*open_inputs)(const DataRequest&, const std::filesystem::path&);
};

constexpr std::array kFormats{
    Format{"idx", open_array_data, open_array_inputs},    Format{"npy", open_array_data, open_array_inputs},
    Format{"images", open_image_data, open_image_inputs}, Format{"text", open_text_data, open_text_inputs},
    Format{"jsonl", open_text_data, open_text_inputs},
};

const Format& format_of(const Config& section) {
  Config::Names names;
  for (const Format& format : kFormats) names.push_back(format.name);
  return *std::ranges::find(kFormats, section["format"].choice(names), &Format::name);
}

void expect_same_shape(const Data& data, std::string_view part, const TensorSpec& train,
                       const TensorSpec& eval) {
  if (train == eval) return;
  throw InputError(
      "{}: a sample's {} has the shape {}, but in the training data ({}) it has {}. They must agree.",
      data.eval->source(), part, to_string(eval.shape), data.train->source(), to_string(train.shape));
}

}  // namespace

Data open_data(const Config& section, const DataNeeds& needs) {
  Data data = format_of(section).open({section, needs});
  data.shuffle = section["shuffle"].flag_or(true);
  if (data.eval) {
    expect_same_shape(data, "input", data.train->input_spec(), data.eval->input_spec());
    expect_same_shape(data, "label", data.train->label_spec(), data.eval->label_spec());
  }
  return data;
}

std::unique_ptr<Dataset> open_eval_data(const Config& section, const DataNeeds& needs,
                                        const std::filesystem::path& run) {
  Data data = format_of(section).open({section, needs, run});
  if (!data.eval)
    section["eval"].fail("is missing, so this run has no data to evaluate on. Name some there.");
  return std::move(data.eval);
}

NewInputs open_new_inputs(const Config& section, const DataNeeds& needs, const std::filesystem::path& run,
                          const std::filesystem::path& input) {
  return format_of(section).open_inputs({section, needs, run}, input);
}

}  // namespace trainrun
