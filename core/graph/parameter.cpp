#include "core/graph/parameter.h"

#include <algorithm>

namespace trainrun {
namespace {

// The rest of the range that holds the local coordinate `index`, in whole coordinates.
Range locate(const std::vector<Range>& ranges, std::int64_t index) {
  for (const Range& range : ranges) {
    if (index < range.size()) return {range.begin + index, range.end};
    index -= range.size();
  }
  return {};
}

}  // namespace

Piece Piece::whole(const Shape& shape) {
  const Range all{0, element_count(shape)};
  Piece piece{.stored = all, .gradient = all, .owned = all};
  for (const std::int64_t extent : shape) piece.boxes.push_back({{0, extent}});
  return piece;
}

Shape Piece::shape() const {
  Shape shape;
  for (const std::vector<Range>& ranges : boxes) {
    shape.push_back(0);
    for (const Range& range : ranges) shape.back() += range.size();
  }
  return shape;
}

Range Piece::counted_of(Range replicated) const {
  const int members = replicas / teams;
  const Range share = even_part(replicated.size(), members, replica % members);
  return {replicated.begin + share.begin, replicated.begin + share.end};
}

void for_each_run(const Piece& piece, const Shape& whole, Range local,
                  const std::function<void(Range, std::int64_t)>& visit) {
  const Shape shape = piece.shape();
  // Trailing dimensions that are held whole form one contiguous block.
  int split = static_cast<int>(shape.size()) - 1;
  std::int64_t block = 1;
  for (; split > 0 && shape[split] == whole[split]; --split) block *= whole[split];

  for (std::int64_t at = local.begin; at < local.end;) {
    std::int64_t rest = at / block;
    std::int64_t global = at % block;
    std::int64_t stride = block;
    std::int64_t length = 0;
    for (int dim = split; dim >= 0; --dim) {
      const Range onward = locate(piece.boxes[dim], rest % shape[dim]);
      if (dim == split) length = std::min(onward.size() * block - at % block, local.end - at);
      global += onward.begin * stride;
      stride *= whole[dim];
      rest /= shape[dim];
    }
    visit({at, at + length}, global);
    at += length;
  }
}

}  // namespace trainrun
