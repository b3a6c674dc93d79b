#include "core/comm/tiered_collectives.h"

#include <map>

namespace trainrun::comm {
namespace {

// How much passes through both tiers at a time.
constexpr std::size_t kWindowBytes = std::size_t{4} << 20;

class TieredCollectives final : public Collectives {
 public:
  TieredCollectives(Placement placement, int self, std::unique_ptr<Collectives> within_node,
                    std::unique_ptr<Collectives> between_nodes)
      : placement_(std::move(placement)),
        self_(self),
        size_(static_cast<int>(placement_.node_of_member.size())),
        node_(placement_.node_of_member[self]),
        within_node_(std::move(within_node)),
        between_nodes_(std::move(between_nodes)),
        slice_bytes_(slice_size(kWindowBytes, size_)),
        window_(std::make_unique_for_overwrite<std::byte[]>(size_ * slice_bytes_)),
        position_of_member_(size_),
        node_offsets_(placement_.nodes.size() + 1),
        local_offsets_(placement_.nodes[node_].size() + 1) {}

  void all_reduce(const Call& call, const std::byte* source, std::byte* target, std::size_t bytes) override {
    for (std::size_t index = 0, count = slice_count(bytes, kWindowBytes); index < count; ++index) {
      const std::size_t at = index * kWindowBytes;
      const std::size_t length = std::min(kWindowBytes, bytes - at);
      reduce_to_leader(call, source + at, target + at, length);
      if (between_nodes_) between_nodes_->all_reduce(call, target + at, target + at, length);
      within_node_->broadcast(call, target + at, length, 0);
    }
  }

  void reduce_scatter(const Call& call, const std::byte* whole, std::byte* part, Offsets offsets) override {
    for (std::size_t index = 0, count = slice_count(offsets, slice_bytes_); index < count; ++index) {
      lay_out_window(offsets, index);
      for (int member = 0; member < size_; ++member) {
        const Slice slice = slice_of(offsets, member, index, slice_bytes_);
        copy_bytes(place_of(member), whole + slice.in_whole, slice.bytes);
      }
      reduce_to_leader(call, window_.get(), window_.get(), node_offsets_.back());
      if (between_nodes_) between_nodes_->reduce_scatter(call, window_.get(), node_part(), node_offsets_);
      within_node_->broadcast(call, node_part(), node_offsets_[node_ + 1] - node_offsets_[node_], 0);
      const Slice own = slice_of(offsets, self_, index, slice_bytes_);
      copy_bytes(part + own.in_part, place_of(self_), own.bytes);
    }
  }

  void all_gather(const Call& call, const std::byte* part, std::byte* whole, Offsets offsets) override {
    for (std::size_t index = 0, count = slice_count(offsets, slice_bytes_); index < count; ++index) {
      lay_out_window(offsets, index);
      const Slice own = slice_of(offsets, self_, index, slice_bytes_);
      within_node_->all_gather(call, part + own.in_part, window_.get(), local_offsets_);
      if (between_nodes_) between_nodes_->all_gather(call, node_part(), window_.get(), node_offsets_);
      within_node_->broadcast(call, window_.get(), node_offsets_.back(), 0);
      for (int member = 0; member < size_; ++member) {
        const Slice slice = slice_of(offsets, member, index, slice_bytes_);
        copy_bytes(whole + slice.in_whole, place_of(member), slice.bytes);
      }
    }
  }

  void broadcast(const Call& call, std::byte* data, std::size_t bytes, int root) override {
    const int root_node = placement_.node_of_member[root];
    const bool root_is_here = root_node == node_;
    for (std::size_t index = 0, count = slice_count(bytes, kWindowBytes); index < count; ++index) {
      const std::size_t at = index * kWindowBytes;
      const std::size_t length = std::min(kWindowBytes, bytes - at);
      // Every node meets before and after its leader uses the network, which makes this a barrier.
      within_node_->broadcast(call, data + at, root_is_here ? length : 0,
                              root_is_here ? placement_.place_in_node[root] : 0);
      if (between_nodes_) between_nodes_->broadcast(call, data + at, length, root_node);
      within_node_->broadcast(call, data + at, root_is_here ? 0 : length, 0);
    }
  }

 private:
  std::byte* place_of(int member) const { return window_.get() + position_of_member_[member]; }
  std::byte* node_part() const { return window_.get() + node_offsets_[node_]; }

  void reduce_to_leader(const Call& call, const std::byte* source, std::byte* target, std::size_t bytes) {
    std::ranges::fill(local_offsets_, bytes);
    local_offsets_.front() = 0;
    within_node_->reduce_scatter(call, source, target, local_offsets_);
  }

  // The window holds one slice of each member's part, with those of a node side by side.
  void lay_out_window(Offsets offsets, std::size_t index) {
    std::size_t position = 0;
    for (std::size_t node = 0; node < placement_.nodes.size(); ++node) {
      for (const int member : placement_.nodes[node]) {
        position_of_member_[member] = position;
        position += slice_of(offsets, member, index, slice_bytes_).bytes;
      }
      node_offsets_[node + 1] = position;
    }
    std::ranges::transform(placement_.nodes[node_], local_offsets_.begin(),
                           [&](int member) { return position_of_member_[member]; });
    local_offsets_.back() = node_offsets_[node_ + 1];
  }

  Placement placement_;
  int self_;
  int size_;
  int node_;
  std::unique_ptr<Collectives> within_node_;
  std::unique_ptr<Collectives> between_nodes_;
  std::size_t slice_bytes_;
  std::unique_ptr<std::byte[]> window_;
  std::vector<std::size_t> position_of_member_;
  std::vector<std::size_t> node_offsets_;
  std::vector<std::size_t> local_offsets_;
};

}  // namespace

Placement::Placement(const std::vector<int>& node_id_of_member) {
  std::map<int, int> node_of_id;
  for (const int id : node_id_of_member) {
    const int member = static_cast<int>(node_of_member.size());
    const auto [entry, is_new] = node_of_id.emplace(id, static_cast<int>(nodes.size()));
    if (is_new) nodes.emplace_back();
    node_of_member.push_back(entry->second);
    place_in_node.push_back(static_cast<int>(nodes[entry->second].size()));
    nodes[entry->second].push_back(member);
  }
}

std::vector<int> Placement::leaders() const {
  std::vector<int> result(nodes.size());
  std::ranges::transform(nodes, result.begin(), [](const auto& members) { return members.front(); });
  return result;
}

std::unique_ptr<Collectives> make_tiered_collectives(Placement placement, int self,
                                                     std::unique_ptr<Collectives> within_node,
                                                     std::unique_ptr<Collectives> between_nodes) {
  return std::make_unique<TieredCollectives>(std::move(placement), self, std::move(within_node),
                                             std::move(between_nodes));
}

}  // namespace trainrun::comm
