#include <gmock/gmock.h>
#include <sys/socket.h>

#include <deque>
#include <optional>
#include <random>

#include "core/base/error.h"
#include "core/comm/admission.h"
#include "tests/core/comm/ranks.h"
#include "tests/support/wiretap.h"

namespace trainrun::testing {
namespace {

using ::testing::HasSubstr;

// Lets a test act on the invitation of rank 0, which is its key and then its endpoint.
class Intercepting final : public Store {
 public:
  using Change = std::function<std::string(const std::string& key, const Endpoint&)>;

  Intercepting(Network& network, Change change)
      : store_(*std::exchange(network.store, this)), change_(std::move(change)) {}

  void set(const std::string& key, const std::string& value) override { store_.set(key, value); }
  std::string get(const std::string& key, int writer, std::chrono::milliseconds timeout) override {
    std::string value = store_.get(key, writer, timeout);
    if (key != "comm/world/tcp/0") return value;
    return change_(value.substr(0, kKeyBytes), Endpoint(value.substr(kKeyBytes)));
  }

 private:
  Store& store_;
  Change change_;
};

// Two nodes, with a wiretap in the process of rank 1.
void run_tapped(bool encrypts, const std::function<void(Communicator&, std::optional<Wiretap>&)>& body) {
  run_ranks({{0, 1}}, [&](Network& network) {
    network.encrypts = encrypts;
    network.timeout = std::chrono::seconds(20);
    std::optional<Wiretap> tap;
    const Intercepting store(network, [&](const std::string& key, const Endpoint& endpoint) {
      return key + tap.emplace(endpoint).endpoint().bytes();
    });
    body(*connect_everyone(network), tap);
    meet(network, "done");
  });
}

TEST(Security, OnlyAJobThatTurnsEncryptionOffShowsItsData) {
  for (const bool encrypts : {true, false}) {
    run_tapped(encrypts, [&](Communicator& group, std::optional<Wiretap>& tap) {
      CallStream stream;
      for (const std::string secret : {"in a collective", "in a message"}) {
        std::string data = group.rank() == 0 ? secret : std::string(secret.size(), ' ');
        if (secret == "in a collective") {
          group.broadcast(stream, data.data(), data.size(), 0);
        } else if (group.rank() == 0) {
          group.send(stream, data.data(), data.size(), 1);
        } else {
          group.receive(stream, data.data(), data.size(), 0);
        }
        EXPECT_EQ(data, secret);
        if (!tap) continue;
        EXPECT_EQ(tap->heard().find(secret) == std::string::npos, encrypts) << secret;
      }
    });
  }
}

TEST(Security, AFlippedByteIsAnErrorAndNeverAnotherResult) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 10; ++trial) {
    const std::size_t flipped = random() % 30'000;
    run_tapped(true, [&](Communicator& group, std::optional<Wiretap>& tap) {
      if (tap) tap->flip_byte(flipped);
      CallStream stream;
      const auto sum_often = [&] {
        for (int round = 0; round < 100; ++round) {
          std::vector<float> data(5000, 1);
          group.all_reduce(stream, data.data(), data.data(), std::ssize(data), DType::f32, Reduction::sum);
          ASSERT_EQ(data, std::vector<float>(5000, 2));
        }
      };
      EXPECT_THAT(sum_often, ::testing::ThrowsMessage<Error>(
                                 ::testing::AnyOf(HasSubstr("was altered on the way"), HasSubstr("went away"),
                                                  HasSubstr("not answered"))))
          << flipped;
    });
  }
}

TEST(Security, AThousandStrangersDoNotKeepAMemberOut) {
  run_ranks({{0, 1}}, [](Network& network) {
    std::deque<FileDescriptor> strangers;
    const Intercepting store(network, [&](const std::string& key, const Endpoint& endpoint) {
      const std::array<std::string, 4> openings{"", "GET / HTTP/1.1\r\n\r\n", "\x16\x03\x01",
                                                std::string(999, 'x')};
      for (std::size_t count = 0; count < 1000; ++count) {
        const std::string& opening = openings[count % openings.size()];
        ::send(strangers.emplace_back(connect_blocking(endpoint)).get(), opening.data(), opening.size(),
               MSG_NOSIGNAL);
        if (strangers.size() > 600) strangers.pop_front();
      }
      return key + endpoint.bytes();
    });
    CallStream stream;
    float value = 1;
    connect_everyone(network)->all_reduce(stream, &value, &value, 1, DType::f32, Reduction::sum);
    EXPECT_EQ(value, 2);
  });
}

TEST(Security, CallersWhoRepeatAMembersFirstMessageDoNotKeepItOut) {
  const std::string key = random_key();
  const FileDescriptor recorder = listen_on(kLoopback, 0);
  Dial overheard(Endpoint(recorder), key, {});
  FileDescriptor call;
  std::string hello(4096, '\0');
  ssize_t size = -1;
  while (size <= 0) {
    overheard.advance();
    if (!call) call = accept_from(recorder);
    size = ::recv(call.get(), hello.data(), hello.size(), 0);
  }

  Gate gate(listen_on(kLoopback, 0), key);
  std::vector<FileDescriptor> strangers;
  for (int count = 0; count < 200; ++count) {
    ::send(strangers.emplace_back(connect_blocking(gate.endpoint())).get(), hello.data(), size, MSG_NOSIGNAL);
    EXPECT_TRUE(gate.advance().empty());
  }
  Dial dial(gate.endpoint(), key, {});
  for (int turn = 0; turn < 1000 && dial.advance() == Dial::State::under_way; ++turn) {
    for (const Visitor& visitor : gate.advance()) visitor.answer(Verdict::admitted);
  }
  EXPECT_EQ(dial.advance(), Dial::State::admitted);
}

TEST(Security, OnlyAHolderOfTheKeyReachesTheListener) {
  const std::string key = random_key();
  Gate gate(listen_on(kLoopback, 0), key);
  for (const bool has_key : {false, true}) {
    Dial dial(gate.endpoint(), has_key ? key : random_key(), {7, 9});
    int visitors = 0;
    while (dial.advance() == Dial::State::under_way) {
      for (const Visitor& visitor : gate.advance()) {
        EXPECT_EQ(visitor.claim.member, 7);
        EXPECT_EQ(visitor.claim.purpose, 9);
        visitor.answer(Verdict::admitted);
        ++visitors;
      }
    }
    EXPECT_EQ(dial.advance(), has_key ? Dial::State::admitted : Dial::State::wrong_key);
    EXPECT_EQ(visitors, has_key ? 1 : 0);
  }
}

}  // namespace
}  // namespace trainrun::testing
