// Writes a click log in the shape of Criteo's as CSV: a label, 13 counts and 26 ids. Ids follow Zipf's law,
// and each has an effect of its own on the label, the same for every seed.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <numeric>
#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace {

constexpr int kCounts = 13;
constexpr int kFields = 26;
constexpr double kZipfExponent = 1.05;

// SplitMix64's finaliser: one to one, so distinct ids keep distinct names.
std::uint64_t scramble(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// The standard library's distributions differ between systems, and its engines do not.
double unit_interval(std::uint64_t bits) { return std::ldexp(static_cast<double>(bits >> 11), -53); }

class ClickLog {
 public:
  ClickLog(std::uint64_t ids, std::uint64_t seed) : random_(seed), cumulative_(ids) {
    for (std::size_t id = 0; id < ids; ++id) cumulative_[id] = std::pow(id + 1, -kZipfExponent);
    std::partial_sum(cumulative_.begin(), cumulative_.end(), cumulative_.begin());
  }

  std::string next_row() {
    std::string cells;
    double logit = -1.5;
    for (int column = 0; column < kCounts; ++column) {
      const double size = draw();
      logit += (column % 2 == 0 ? 0.5 : -0.5) * (size - 0.5);
      cells += ',' + (draw() < 0.05 ? "" : std::to_string(std::lround(std::expm1(6 * size))));
    }
    for (std::uint64_t field = 0; field < kFields; ++field) {
      const std::uint64_t name = scramble(field << 32 | next_id());
      logit += 1.2 * (unit_interval(name) - 0.5);
      char digits[16];
      cells.append(",").append(digits, std::to_chars(digits, std::end(digits), name & 0xffffffffff, 16).ptr);
    }
    return (draw() < 1 / (1 + std::exp(-logit)) ? '1' : '0') + cells;
  }

 private:
  double draw() { return unit_interval(random_()); }
  std::uint64_t next_id() {
    return std::ranges::lower_bound(cumulative_, draw() * cumulative_.back()) - cumulative_.begin();
  }

  std::mt19937_64 random_;
  std::vector<double> cumulative_;
};

// 0 unless the text is a whole number.
std::uint64_t number(std::string_view text) {
  std::uint64_t value = 0;
  return std::from_chars(text.begin(), text.end(), value).ptr == text.end() ? value : 0;
}

}  // namespace

int main(int argc, char** argv) {
  constexpr std::uint64_t kMostIds = 100'000'000;
  const std::uint64_t rows = argc > 2 ? number(argv[2]) : 0;
  const std::uint64_t ids = argc > 3 ? number(argv[3]) : 0;
  const std::uint64_t seed = argc > 4 ? number(argv[4]) : 1;
  if (argc > 5 || rows == 0 || ids == 0 || ids > kMostIds || seed == 0) {
    std::cerr
        << "usage: make_clicks FILE ROWS IDS [SEED]\nEach is a whole number from 1. A field has IDS ids, "
        << kMostIds << " at most.\n";
    return 2;
  }
  std::ofstream file(argv[1]);
  file << "click";
  for (int column = 1; column <= kCounts; ++column) file << ",n" << column;
  for (int field = 1; field <= kFields; ++field) file << ",c" << field;
  file << '\n';
  ClickLog log(ids, seed);
  for (std::uint64_t row = 0; row < rows && file; ++row) file << log.next_row() << '\n';
  if (file.flush()) return 0;
  std::perror(argv[1]);
  return 1;
}
