#include "cli/results/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace trainrun {
namespace {

constexpr double kWidth = 560, kHeight = 300;
constexpr double kLeft = 62, kRight = 540, kTop = 12, kBottom = 256;

std::string stroke_of(std::size_t index) {
  // Okabe and Ito's, which colour-blind readers can tell apart, with grey and purple for black and yellow.
  constexpr std::array kColours{"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                "#e69f00", "#56b4e9", "#888888", "#7a4fc9"};
  constexpr std::array kDashes{"none", "7 4", "2 3"};
  return fmt::format(R"(stroke="{}" stroke-dasharray="{}")", kColours.at(index % kColours.size()),
                     kDashes.at(index / kColours.size()));
}

class Scale {
 public:
  // Values that span orders of magnitude get a logarithmic one, where that is allowed.
  Scale(double least, double most, double from, double to, bool may_be_logarithmic)
      : is_logarithmic_(may_be_logarithmic && least > 0 && most > 100 * least), from_(from), to_(to) {
    least = measure(least);
    most = measure(most);
    const double span =
        std::max({most - least, 1e-3 * std::abs(most), most == least && most == 0 ? 1 : 1e-30});
    const double power = std::pow(10, std::floor(std::log10(span / 6)));
    for (const double factor : {10, 5, 2, 1}) {
      if (span / (factor * power) <= 6) tick_ = factor * power;
    }
    if (is_logarithmic_) tick_ = std::ceil(tick_);
    first_ = std::floor(least / tick_);
    ticks_ = std::max(1, static_cast<int>(std::ceil(most / tick_) - first_));
  }

  int ticks() const { return ticks_; }
  double value_at(int tick) const {
    const double measured = (first_ + tick) * tick_;
    return is_logarithmic_ ? std::pow(10, measured) : measured;
  }
  double place(double value) const {
    return std::lerp(from_, to_, (measure(value) / tick_ - first_) / ticks_);
  }

 private:
  double measure(double value) const { return is_logarithmic_ ? std::log10(value) : value; }

  bool is_logarithmic_;
  double from_, to_;
  double tick_ = 1, first_ = 0;
  int ticks_ = 1;
};

std::string grid(const Scale& x, const Scale& y) {
  std::string svg;
  for (int tick = 0; tick <= x.ticks(); ++tick) {
    svg += fmt::format(
        R"(<path class="grid" d="M{0:.1f} {1}V{2}"/><text x="{0:.1f}" y="{3}" text-anchor="middle">{4:.9g}</text>)",
        x.place(x.value_at(tick)), kTop, kBottom, kBottom + 17, x.value_at(tick));
  }
  for (int tick = 0; tick <= y.ticks(); ++tick) {
    svg += fmt::format(
        R"(<path class="grid" d="M{1} {0:.1f}H{2}"/><text x="{3}" y="{0:.1f}" dy="4" text-anchor="end">{4:g}</text>)",
        y.place(y.value_at(tick)), kLeft, kRight, kLeft - 7, y.value_at(tick));
  }
  return svg;
}

}  // namespace

Curve thinned(const Curve& curve, std::size_t most_points) {
  const std::size_t count = std::min(curve.size(), most_points);
  Curve means(count);
  for (std::size_t index = 0; index < count; ++index) {
    const std::size_t begin = index * curve.size() / count, end = (index + 1) * curve.size() / count;
    for (std::size_t at = begin; at < end; ++at) {
      means[index].x += curve[at].x / static_cast<double>(end - begin);
      means[index].y += curve[at].y / static_cast<double>(end - begin);
    }
  }
  return means;
}

std::string line_chart(const std::string& title, const std::string& x_label,
                       const std::vector<Curve>& curves) {
  Point least{0, INFINITY}, most{0, -INFINITY};
  for (const Curve& curve : curves) {
    for (const Point& point : curve) {
      least.y = std::min(least.y, point.y);
      most = {std::max(most.x, point.x), std::max(most.y, point.y)};
    }
  }
  if (least.y > most.y) return "";
  const Scale x(least.x, most.x, kLeft, kRight, false), y(least.y, most.y, kBottom, kTop, true);
  std::string svg = grid(x, y);
  for (std::size_t index = 0; index < curves.size(); ++index) {
    constexpr std::size_t kMostDots = 30;
    std::string line, dots;
    for (const Point& point : curves[index]) {
      const std::string place = fmt::format("{:.1f} {:.1f}", x.place(point.x), y.place(point.y));
      line += (line.empty() ? "M" : "L") + place;
      if (curves[index].size() <= kMostDots) dots += "M" + place + "h0";
    }
    svg += fmt::format(R"(<g {}><path class="line" d="{}"/><path class="dots" d="{}"/></g>)",
                       stroke_of(index), line, dots);
  }
  return fmt::format(
      R"(<figure><figcaption>{0}</figcaption><svg viewBox="0 0 {1} {2}" role="img" aria-label="{0}">{3})"
      R"(<text x="{4}" y="{5}" text-anchor="middle">{6}</text></svg></figure>)"
      "\n",
      title, kWidth, kHeight, svg, (kLeft + kRight) / 2, kHeight - 6, x_label);
}

std::string line_sample(std::size_t index) {
  return fmt::format(
      R"(<svg class="sample" viewBox="0 0 28 8"><path d="M0 4H28" stroke-width="3" {}/></svg>)",
      stroke_of(index));
}

}  // namespace trainrun
