#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/base/error.h"
#include "core/data/formats.h"
#include "core/data/image_folder.h"
#include "core/data/stored_runs.h"
#include "core/io/json.h"
#include "core/text/unicode.h"

namespace trainrun {
namespace {

namespace fs = std::filesystem;
using Labels = DataNeeds::Labels;
using ClassNames = std::vector<std::string>;

Shape read_shape(const Config& section) {
  constexpr Config::Bounds kSide{.min = 1, .max = 16384};
  const std::int64_t channels = section["channels"].integer_or(3, kAnyNumber);
  if (channels != 1 && channels != 3) section["channels"].fail("must be 3 for colour or 1 for grey.");
  const Config size = section["size"];
  if (!size.is_list()) {
    const std::int64_t side = size.integer_or(224, kSide);
    return {channels, side, side};
  }
  const std::vector<Config> sides = size.items();
  if (sides.size() != 2) size.fail("must be one number, or [height, width].");
  return {channels, sides[0].integer(kSide), sides[1].integer(kSide)};
}

std::unique_ptr<Dataset> dataset_of(const DataRequest& request, ImageList images) {
  const Shape shape = read_shape(request.section);
  Preprocessing preprocessing(request.section, shape, 255, images.folder.string());
  return std::make_unique<ImageDataset>(std::move(images), shape, request.needs.labels,
                                        std::move(preprocessing));
}

ClassNames saved_classes(const fs::path& run) {
  const nlohmann::json file = read_json_object(run / kClassesFile);
  const nlohmann::json& names = member(file, "classes");
  if (!names.is_array() ||
      !std::all_of(names.begin(), names.end(), [](auto& name) { return name.is_string(); })) {
    throw InputError("{}: 'classes' must be a list of names, not {}.", (run / kClassesFile).string(),
                     excerpt(names));
  }
  return names.get<ClassNames>();
}

ClassNames training_classes(const fs::path& folder, Labels labels) {
  ClassNames names = class_folders(folder);
  if (names.size() < 2 || (labels == Labels::binary && names.size() != 2)) {
    throw InputError("{}: needs one subfolder for each class, {}, but has {}.", folder.string(),
                     labels == Labels::binary ? "which is 2 for a binary loss" : "and at least 2",
                     names.size());
  }
  for (const std::string& name : names) {
    if (valid_utf8_length(name) < name.size()) {
      throw InputError("{}: the name of a class must be UTF-8. Rename the folder.", (folder / name).string());
    }
  }
  return names;
}

// Moves the tail of each class out of `train`: the tail of the whole list would be just the last classes.
ImageList hold_out(ImageList& train, const ClassNames& classes, const SplitPlan& plan) {
  std::vector<std::int64_t> to_keep(classes.size());
  for (const ImageList::Item& item : train.items) ++to_keep[item.label];
  for (std::size_t label = 0; label < classes.size(); ++label) {
    if (to_keep[label] == 0) {
      throw InputError("{}: holds no JPEG or PNG image. Fill the folder of this class, or remove it.",
                       (train.folder / classes[label]).string());
    }
    to_keep[label] = std::max<std::int64_t>(to_keep[label] - plan.share_of(to_keep[label]), 1);
  }
  ImageList held_out{train.folder, {}, train.classes};
  for (ImageList::Item& item : std::exchange(train.items, {})) {
    (to_keep[item.label]-- > 0 ? train : held_out).items.push_back(std::move(item));
  }
  return held_out;
}

}  // namespace

Data open_image_data(const DataRequest& request) {
  const Config& section = request.section;
  const SplitPlan plan(section, {"size", "channels", "normalize", "augment"});
  const Labels labels = request.needs.labels;
  if (request.needs.inputs != DataNeeds::Inputs::real ||
      (labels != Labels::classes && labels != Labels::binary)) {
    section["format"].fail(
        "gives pixels and classes. Use a model that takes numbers, and a cross-entropy loss.");
  }
  const ClassNames classes =
      request.run ? saved_classes(*request.run) : training_classes(plan.train().path(), labels);
  Data data;
  if (!request.run || plan.holds_out()) {
    ImageList train = list_labelled_images(plan.train().path(), classes);
    ImageList held_out = hold_out(train, classes, plan);
    if (plan.holds_out() && held_out.items.empty()) {
      section["eval_fraction"].fail("is less than one image of every class. Raise it, or add images.");
    }
    if (!request.run) data.train = dataset_of(request, std::move(train));
    if (plan.holds_out()) data.eval = dataset_of(request, std::move(held_out));
  }
  if (plan.eval().present())
    data.eval = dataset_of(request, list_labelled_images(plan.eval().path(), classes));
  data.artifacts.push_back({kClassesFile, nlohmann::json::object({{"classes", classes}}).dump(2) + "\n"});
  return data;
}

NewInputs open_image_inputs(const DataRequest& request, const fs::path& input) {
  const ImageList images = list_images(input);
  return {dataset_of(request, images),
          [items = images.items](std::int64_t index) { return items[index].name; },
          saved_classes(*request.run)};
}

}  // namespace trainrun
