#include "kernels/step_state.h"

namespace trainrun {

std::vector<std::int64_t> pack_segments(const std::vector<Segment>& segments) {
  std::vector<std::int64_t> packed;
  for (const Segment& each : segments) {
    packed.insert(packed.end(), {each.weight, each.gradient, each.state, each.count, each.decays});
  }
  return packed;
}

std::vector<Segment> unpack_segments(const std::vector<std::int64_t>& packed) {
  std::vector<Segment> segments;
  for (std::size_t at = 0; at + 4 < packed.size(); at += 5) {
    segments.push_back({packed[at], packed[at + 1], packed[at + 2], packed[at + 3], packed[at + 4]});
  }
  return segments;
}

}  // namespace trainrun
