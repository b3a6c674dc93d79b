#include <gtest/gtest.h>

#include <map>

#include "core/serving/message_channel.h"

namespace trainrun {
namespace {

using namespace std::chrono_literals;

struct MemoryStore final : Store {
  void set(const std::string& key, const std::string& value) override { values[key] = value; }
  std::string get(const std::string& key, int, std::chrono::milliseconds) override { return values.at(key); }
  std::map<std::string, std::string> values;
};

void post(MessageChannel& channel, int peer, std::string_view text) {
  channel.post(peer, std::as_bytes(std::span(text)), {});
}

std::string receive(MessageChannel& channel, std::chrono::milliseconds timeout = 60s) {
  const auto message = channel.receive(timeout);
  if (!message) return "nothing";
  return std::to_string(message->sender) + ": " +
         std::string(reinterpret_cast<const char*>(message->bytes.data()), message->bytes.size());
}

// Worker 0 shares the server's node, and worker 1 does not.
class Channel : public ::testing::TestWithParam<int> {
 protected:
  Network peer(int rank, MemoryStore& store) const {
    return {.store = &store, .rank = rank, .node_of_rank = {0, 1}};
  }

  const std::vector<int> nodes_{0, 1, 0};
  MemoryStore store_;
  MessageChannel server_{peer(2, store_), nodes_};
};

INSTANTIATE_TEST_SUITE_P(, Channel, ::testing::Values(0, 1));

TEST_P(Channel, CarriesMessagesBothWaysAndToAReplacement) {
  for (const std::string life : {"first", "second"}) {
    MessageChannel worker(peer(GetParam(), store_), nodes_);
    const std::string large(3 << 20, life[0]);
    post(worker, 2, life);
    post(worker, 2, large);
    EXPECT_EQ(receive(server_), std::to_string(GetParam()) + ": " + life);
    EXPECT_TRUE(receive(server_).ends_with(large));
    post(server_, GetParam(), "answer");
    EXPECT_EQ(receive(worker), "2: answer");
    EXPECT_THROW(post(worker, 1 - GetParam(), "to a worker"), std::runtime_error);
  }
}

TEST_P(Channel, AdmitsNoRankOfAnotherJob) {
  // The other job's invitation, with this server's addresses and public key in place of its own.
  MemoryStore other;
  const MessageChannel other_server(peer(2, other), nodes_);
  const auto fields_of = [](std::string_view bytes) {
    std::vector<std::string> fields;
    while (!bytes.empty()) {
      fields.emplace_back(bytes.substr(0, 4 + static_cast<unsigned char>(bytes[0])));
      bytes.remove_prefix(fields.back().size());
    }
    return fields;
  };
  const std::vector<std::string> ours = fields_of(store_.values.at("server/0"));
  const std::vector<std::string> theirs = fields_of(other.values.at("server/0"));
  ASSERT_EQ(ours.size(), 6);
  other.set("server/0", ours[0] + theirs[1] + ours[2] + ours[3] + theirs[4] + theirs[5]);

  MessageChannel stranger(peer(GetParam(), other), nodes_);
  post(stranger, 2, "stranger");
  EXPECT_EQ(receive(server_, 500ms), "nothing");
  MessageChannel worker(peer(GetParam(), store_), nodes_);
  post(worker, 2, "worker");
  EXPECT_TRUE(receive(server_).ends_with("worker"));
}

}  // namespace
}  // namespace trainrun
