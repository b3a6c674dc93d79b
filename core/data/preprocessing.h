#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/data/dataset.h"
#include "core/io/element_format.h"

namespace trainrun {

// What `augment` and `normalize` do to the real values of a sample.
class Preprocessing {
 public:
  Preprocessing() = default;
  // Stored values are first divided by `full_scale`. `source` is the file that has samples of this shape.
  Preprocessing(const Config& section, const Shape& sample, float full_scale, const std::string& source);

  // Whether floats would round away digits of such stored values, or of a mean, before the mean is taken off.
  bool needs_doubles_for(ElementType stored) const;
  // `Real` is float or double.
  template <typename Real>
  void apply(std::int64_t index, const std::optional<Augmentation>& augmentation, Real* sample) const;

 private:
  // Stored value v becomes (v - offset) / divisor.
  struct Scaling {
    double offset = 0;
    double divisor = 1;
  };

  void read_normalize(const Config& normalize, float full_scale, const std::string& source);
  void read_augment(const Config& augment, const std::string& source);
  template <typename Real>
  void crop_and_flip(std::int64_t index, const Augmentation& augmentation, Real* image) const;

  Shape shape_;
  std::vector<Scaling> scalings_;  // none, one, or one for each index of the first dimension
  std::int64_t crop_padding_ = 0;
  bool flip_ = false;
  bool may_use_doubles_ = false;
};

}  // namespace trainrun
