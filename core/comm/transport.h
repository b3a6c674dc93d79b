#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>

#include "core/comm/call.h"

// The blocking operations under a host group. Sizes and offsets are in bytes.
namespace trainrun::comm {

constexpr std::size_t kCacheLine = 64;

using Offsets = std::span<const std::size_t>;

// The operations of Communicator, one at a time. `call` gives the dtype and the reduction; the rest of it
// serves to compare ranks and to word errors, since one call may be carried out as several smaller ones.
class Collectives {
 public:
  virtual ~Collectives() = default;
  virtual void all_reduce(const Call& call, const std::byte* source, std::byte* target,
                          std::size_t bytes) = 0;
  virtual void reduce_scatter(const Call& call, const std::byte* whole, std::byte* part, Offsets offsets) = 0;
  virtual void all_gather(const Call& call, const std::byte* part, std::byte* whole, Offsets offsets) = 0;
  // Even with no bytes, it returns only when every member has called it.
  virtual void broadcast(const Call& call, std::byte* data, std::size_t bytes, int root) = 0;
};

// One end of a message of `call.count` bytes.
template <typename Byte>
struct Message {
  Call call;
  Byte* data = nullptr;
  int peer = 0;

  std::size_t bytes() const { return static_cast<std::size_t>(call.count); }
};
using Outgoing = Message<const std::byte>;
using Incoming = Message<std::byte>;

class Messenger {
 public:
  virtual ~Messenger() = default;
  // Either may be null. Each direction of each pair of members may be in use by a thread of its own.
  virtual void exchange(const Outgoing* outgoing, const Incoming* incoming) = 0;
};

// A stretch of one member's part. Large buffers travel as one slice of every part at a time.
struct Slice {
  std::size_t in_whole = 0;
  std::size_t in_part = 0;
  std::size_t bytes = 0;
};

inline Slice slice_of(Offsets offsets, int member, std::size_t index, std::size_t slice_bytes) {
  const std::size_t part_bytes = offsets[member + 1] - offsets[member];
  const std::size_t begin = std::min(index * slice_bytes, part_bytes);
  return {offsets[member] + begin, begin, std::min(slice_bytes, part_bytes - begin)};
}

// At least one, so that ranks compare their calls even when there is nothing to move.
inline std::size_t slice_count(std::size_t bytes, std::size_t slice_bytes) {
  return std::max<std::size_t>(1, (bytes + slice_bytes - 1) / slice_bytes);
}

inline std::size_t slice_count(Offsets offsets, std::size_t slice_bytes) {
  std::size_t largest = 0;
  for (std::size_t i = 1; i < offsets.size(); ++i) largest = std::max(largest, offsets[i] - offsets[i - 1]);
  return slice_count(largest, slice_bytes);
}

// The size of the slices when `members` of them must fit in `capacity`. It splits no element.
inline std::size_t slice_size(std::size_t capacity, int members) {
  return std::max(kCacheLine, capacity / members / kCacheLine * kCacheLine);
}

// Cuts `bytes` at cache lines into parts of about equal size.
inline void split_evenly(std::size_t bytes, std::span<std::size_t> offsets) {
  const std::size_t lines = (bytes + kCacheLine - 1) / kCacheLine;
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    offsets[i] = std::min(bytes, lines * i / (offsets.size() - 1) * kCacheLine);
  }
}

// Unlike memcpy, it accepts a buffer copied onto itself, and null for an empty one.
inline void copy_bytes(std::byte* target, const std::byte* source, std::size_t bytes) {
  if (bytes != 0 && target != source) std::memcpy(target, source, bytes);
}

}  // namespace trainrun::comm
