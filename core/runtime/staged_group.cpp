#include "core/runtime/staged_group.h"

#include <map>

namespace trainrun {
namespace {

using Offsets = std::span<const std::int64_t>;

std::byte* advanced(const void* start, std::int64_t elements, DType dtype) {
  return static_cast<std::byte*>(const_cast<void*>(start)) + elements * size_of(dtype);
}

class StagedGroup final : public Communicator {
 public:
  StagedGroup(Device& device, const GroupTable& table)
      : device_(device), row_(table.row), column_(table.column), all_(table.all) {}

  int rank() const override { return all_.rank(); }
  int size() const override { return all_.size(); }

  void all_reduce(Stream& stream, const void* source, void* target, std::int64_t count, DType dtype,
                  Reduction reduction) override {
    std::vector<std::int64_t> offsets{0};
    for (int place = 0; place < row_.size(); ++place)
      offsets.push_back(even_part(count, row_.size(), place).end);
    const Range own = even_part(count, row_.size(), row_.rank());
    const std::size_t bytes = own.size() * size_of(dtype);
    std::byte* part = advanced(target, own.begin, dtype);
    std::byte* staged = buffer(stream, MemoryKind::pinned, bytes);
    row_.reduce_scatter(stream, source, part, offsets, dtype, reduction);
    stream.copy(staged, part, bytes);
    column_.all_reduce(stream, staged, staged, own.size(), dtype, reduction);
    stream.copy(part, staged, bytes);
    row_.all_gather(stream, part, target, offsets, dtype);
  }

  void reduce_scatter(Stream& stream, const void* whole, void* part, Offsets offsets, DType dtype,
                      Reduction reduction) override {
    const std::vector<std::int64_t> packed = pack_column(offsets);
    const std::size_t bytes = packed.back() * size_of(dtype);
    std::byte* sums = buffer(stream, MemoryKind::device, bytes);
    std::byte* staged = buffer(stream, MemoryKind::pinned, bytes);
    for (int node = 0; node < column_.size(); ++node)
      row_.reduce_scatter(stream, whole, advanced(sums, packed[node], dtype), of_row(offsets, node), dtype,
                          reduction);
    stream.copy(staged, sums, bytes);
    std::byte* own = advanced(staged, packed[column_.rank()], dtype);
    column_.reduce_scatter(stream, staged, own, packed, dtype, reduction);
    stream.copy(part, own, (offsets[rank() + 1] - offsets[rank()]) * size_of(dtype));
  }

  void all_gather(Stream& stream, const void* part, void* whole, Offsets offsets, DType dtype) override {
    const std::vector<std::int64_t> packed = pack_column(offsets);
    const auto bytes_of = [&](int node) { return (packed[node + 1] - packed[node]) * size_of(dtype); };
    std::byte* staged = buffer(stream, MemoryKind::pinned, packed.back() * size_of(dtype));
    std::byte* own = advanced(staged, packed[column_.rank()], dtype);
    stream.copy(own, part, bytes_of(column_.rank()));
    column_.all_gather(stream, own, staged, packed, dtype);
    for (int node = 0; node < column_.size(); ++node) {
      const Offsets row = of_row(offsets, node);
      std::byte* place = advanced(whole, row[row_.rank()], dtype);
      stream.copy(place, advanced(staged, packed[node], dtype), bytes_of(node));
      row_.all_gather(stream, place, whole, row, dtype);
    }
  }

  void broadcast(Stream& stream, void* data, std::size_t bytes, int root) override {
    std::byte* staged = buffer(stream, MemoryKind::pinned, bytes);
    if (rank() == root) stream.copy(staged, data, bytes);
    all_.broadcast(stream, staged, bytes, root);
    if (rank() != root) stream.copy(data, staged, bytes);
  }

  // Messages within a node are staged too, since the other end may be an exchange with another node.
  void send(Stream& stream, const void* data, std::size_t bytes, int peer) override {
    std::byte* staged = buffer(stream, MemoryKind::pinned, bytes);
    stream.copy(staged, data, bytes);
    all_.send(stream, staged, bytes, peer);
  }

  void receive(Stream& stream, void* data, std::size_t bytes, int peer) override {
    std::byte* staged = buffer(stream, MemoryKind::pinned, bytes);
    all_.receive(stream, staged, bytes, peer);
    stream.copy(data, staged, bytes);
  }

  void exchange(Stream& stream, const void* sent, std::size_t sent_bytes, int to, void* received,
                std::size_t received_bytes, int from) override {
    std::byte* staged = buffer(stream, MemoryKind::pinned, sent_bytes + received_bytes);
    stream.copy(staged, sent, sent_bytes);
    all_.exchange(stream, staged, sent_bytes, to, staged + sent_bytes, received_bytes, from);
    stream.copy(received, staged + sent_bytes, received_bytes);
  }

  void barrier(Stream& stream) override { all_.barrier(stream); }

 private:
  Offsets of_row(Offsets offsets, int node) const {
    return offsets.subspan(node * row_.size(), row_.size() + 1);
  }

  // The offsets of this column's parts, when they lie side by side.
  std::vector<std::int64_t> pack_column(Offsets offsets) const {
    std::vector<std::int64_t> packed{0};
    for (int member = row_.rank(); member < size(); member += row_.size())
      packed.push_back(packed.back() + offsets[member + 1] - offsets[member]);
    return packed;
  }

  // It holds nothing from one call to the next. An outgrown one may still be in use, so it stays.
  std::byte* buffer(Stream& stream, MemoryKind kind, std::size_t bytes) {
    std::span<std::byte>& held = buffers_[{&stream, kind}];
    if (bytes > held.size()) {
      bytes = std::max(bytes, 2 * held.size());
      held = {memory_.emplace_back(device_.allocate(bytes, kind)).get(), bytes};
    }
    return held.data();
  }

  Device& device_;
  Communicator& row_;
  Communicator& column_;
  Communicator& all_;
  std::vector<Memory> memory_;
  std::map<std::pair<Stream*, MemoryKind>, std::span<std::byte>> buffers_;
};

}  // namespace

std::unique_ptr<Communicator> make_staged_group(Device& device, const GroupTable& table) {
  return std::make_unique<StagedGroup>(device, table);
}

}  // namespace trainrun
