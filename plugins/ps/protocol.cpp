#include "protocol.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <stdexcept>

namespace ps {

Message::Message(int from, Bytes all) : sender(from), bytes(all) {
  expect(all.size() >= sizeof header, "a message without a header");
  std::memcpy(&header, all.data(), sizeof header);
  expect(header.version == Header::kVersion, "a message of another version. Use one build on all hosts");
  const auto rest = static_cast<std::int64_t>(all.size() - sizeof header);
  constexpr std::int64_t kIdBytes = sizeof(std::int32_t);
  expect(header.id_count >= 0 && header.id_count <= rest / kIdBytes &&
             header.payload_bytes == rest - header.id_count * kIdBytes,
         "a message whose length is not its header's");
  ids = Ids(reinterpret_cast<const std::int32_t*>(all.data() + sizeof header), header.id_count);
}

void Message::expect(bool holds, const char* what) const {
  if (!holds) throw std::runtime_error("peer " + std::to_string(sender) + " sent " + what + ".");
}

void post(Serving& serving, int peer, Header header, Ids ids, Bytes payload) {
  header.id_count = std::ssize(ids);
  header.payload_bytes = std::ssize(payload);
  std::vector<std::byte> head(sizeof header + ids.size_bytes());
  std::memcpy(head.data(), &header, sizeof header);
  std::ranges::copy(std::as_bytes(ids), head.begin() + sizeof header);
  serving.post(peer, head, payload);
}

void report_progress(Context& context, std::int64_t updates, std::int64_t staleness, const Traffic& traffic) {
  context.metric("updates", static_cast<double>(updates));
  context.metric("staleness", static_cast<double>(staleness));
  context.metric("bytes", traffic.bytes);
  context.metric("row_bytes", traffic.row_bytes);
}

void Rows::append(std::int32_t id, const float* row, std::int64_t width) {
  ids.push_back(id);
  values.insert(values.end(), row, row + width);
}

void Rows::add(Rows other, std::int64_t width) {
  if (values.empty()) std::swap(*this, other);
  if (other.values.empty()) return;
  if (width == 0) {
    std::ranges::transform(values, other.values, values.begin(), std::plus());
    return;
  }
  Rows sum;
  sum.ids.reserve(ids.size() + other.ids.size());
  sum.values.reserve(values.size() + other.values.size());
  for (std::size_t a = 0, b = 0; a < ids.size() || b < other.ids.size();) {
    if (a == ids.size() || (b < other.ids.size() && other.ids[b] < ids[a])) {
      sum.append(other.ids[b], &other.values[b * width], width);
      ++b;
      continue;
    }
    sum.append(ids[a], &values[a * width], width);
    if (b < other.ids.size() && other.ids[b] == ids[a]) {
      const auto row = sum.values.end() - width;
      std::transform(row, sum.values.end(), &other.values[b++ * width], row, std::plus());
    }
    ++a;
  }
  *this = std::move(sum);
}

}  // namespace ps
