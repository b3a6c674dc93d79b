#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "core/base/error.h"
#include "tests/core/comm/ranks.h"

namespace trainrun::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

// It also bounds the set-up of the group, so it leaves room for a busy machine.
constexpr std::chrono::seconds kShortTimeout(2);

void sum(Communicator& group, std::int64_t count, DType dtype = DType::f32) {
  CallStream stream;
  std::vector<char> data(count * size_of(dtype));
  group.all_reduce(stream, data.data(), data.data(), count, dtype, Reduction::sum);
}

// Returns the message of the error that `action` must throw. Unlike a matcher, it never runs it twice.
template <typename Expected>
std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Expected& error) {
    return error.what();
  }
  return "no error";
}

class Faults : public ::testing::TestWithParam<std::vector<int>> {
 protected:
  static int last_rank() { return static_cast<int>(GetParam().size()) - 1; }
};

TEST_P(Faults, AKilledRankEndsEveryWaitLongBeforeTheTimeout) {
  run_ranks({GetParam(), {last_rank()}}, [](Network& network) {
    const auto group = connect_everyone(network);
    sum(*group, 10);
    meet(network, "first done");
    if (network.rank == last_rank()) raise(SIGKILL);
    EXPECT_THAT(error_of<PeerError>([&] { sum(*group, 10); }),
                AllOf(HasSubstr(fmt::format("rank {} went away", last_rank())), HasSubstr("all_reduce #2")));
  });
}

TEST_P(Faults, ARankKilledInMidTransferEndsEveryWait) {
  run_ranks({GetParam(), {last_rank()}}, [](Network& network) {
    const auto group = connect_everyone(network);
    meet(network, "connected");
    const std::jthread killer([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(30));
      if (network.rank == last_rank()) raise(SIGKILL);
    });
    const auto sum_for_ever = [&] {
      while (true) sum(*group, 2'000'000);
    };
    EXPECT_THAT(error_of<PeerError>(sum_for_ever),
                AllOf(HasSubstr("went away"), Not(HasSubstr("not answered"))));
  });
}

TEST_P(Faults, AStoppedRankIsNamedWithTheOperation) {
  run_ranks({GetParam(), {last_rank()}}, [](Network& network) {
    meet(network, "started");
    network.timeout = kShortTimeout;
    const auto group = connect_everyone(network);
    meet(network, "connected");
    if (network.rank == last_rank()) raise(SIGSTOP);
    const std::string message = error_of<PeerError>([&] { sum(*group, 10); });
    EXPECT_THAT(message, AllOf(HasSubstr(fmt::format("rank {} has not answered after 2 s", last_rank())),
                               HasSubstr("all_reduce #1 (sum of 10 f32) of group 'world'")));
    EXPECT_EQ(error_of<PeerError>([&] { sum(*group, 10); }), message);
  });
}

TEST_P(Faults, DifferentCallsFailAtOnceShowingBoth) {
  run_ranks({GetParam()}, [](Network& network) {
    const auto group = connect_everyone(network);
    const std::int64_t count = network.rank == last_rank() ? 3'000'000 : 10;
    EXPECT_THAT(error_of<Error>([&] { sum(*group, count); }),
                AllOf(HasSubstr("all_reduce #1 (sum of 10 f32)"), HasSubstr("(sum of 3000000 f32)"),
                      HasSubstr(fmt::format("rank {} called", last_rank()))));
  });
}

INSTANTIATE_TEST_SUITE_P(HostGroup, Faults,
                         ::testing::ValuesIn(std::vector<std::vector<int>>{{0, 0, 0}, {0, 1}, {0, 0, 1}}),
                         [](const auto& test) { return layout_name(test.param); });

class PairFaults : public ::testing::TestWithParam<std::vector<int>> {};

TEST_P(PairFaults, OperationsDtypesRootsAndOffsetsAreCompared) {
  run_ranks({GetParam()}, [](Network& network) {
    const int rank = network.rank;
    CallStream stream;
    std::vector<float> data(4);
    const auto fails = [&](const std::string& name, const std::function<void(Communicator&)>& action) {
      const auto group = connect_host_group(network, name, {0, 1});
      return error_of<Error>([&] { action(*group); });
    };
    EXPECT_THAT(fails("operation", [&](auto& group) { rank == 0 ? sum(group, 0) : group.barrier(stream); }),
                AllOf(HasSubstr("rank 0 called all_reduce #1"), HasSubstr("rank 1 called barrier #1")));
    EXPECT_THAT(fails("dtype", [&](auto& group) { sum(group, 4, rank == 0 ? DType::f32 : DType::i32); }),
                AllOf(HasSubstr("4 f32"), HasSubstr("4 i32")));
    EXPECT_THAT(fails("root", [&](auto& group) { group.broadcast(stream, data.data(), 4, rank); }),
                AllOf(HasSubstr("from rank 0"), HasSubstr("from rank 1")));
    const std::vector<std::int64_t> offsets{0, 1 + rank, 4};
    const auto gather = [&](auto& group) {
      group.all_gather(stream, &data[offsets[rank]], data.data(), offsets, DType::f32);
    };
    EXPECT_THAT(fails("offsets", gather), HasSubstr("with other offsets"));
  });
}

TEST_P(PairFaults, AMessageOfAnotherSizeIsRefused) {
  run_ranks({GetParam(), {0}}, [](Network& network) {
    const auto group = connect_everyone(network);
    CallStream stream;
    std::vector<char> data(100);
    if (network.rank == 0) {
      error_of<PeerError>([&] { group->send(stream, data.data(), 100, 1); });
      return;
    }
    EXPECT_THAT(error_of<Error>([&] { group->receive(stream, data.data(), 60, 0); }),
                HasSubstr("rank 1 called receive #1 (60 bytes), but rank 0 called send #1 (100 bytes)"));
  });
}

TEST_P(PairFaults, ASendThatNobodyReceivesNamesTheRankOfTheJob) {
  run_ranks({GetParam(), {1}}, [](Network& network) {
    meet(network, "started");
    network.timeout = kShortTimeout;
    const auto group = connect_host_group(network, "reversed", {1, 0});
    meet(network, "connected");
    if (network.rank == 1) raise(SIGSTOP);
    CallStream stream;
    const std::vector<char> data(50'000'000);
    EXPECT_THAT(error_of<PeerError>([&] { group->send(stream, data.data(), data.size(), 0); }),
                AllOf(HasSubstr("rank 1 has not answered"), HasSubstr("send #1 (50000000 bytes)")));
  });
}

TEST_P(PairFaults, ASenderKilledHalfWayThroughAMessageEndsTheReceive) {
  run_ranks({GetParam(), {1}}, [](Network& network) {
    const auto group = connect_everyone(network);
    std::vector<char> data(32 << 20, static_cast<char>(network.rank));
    CallStream stream;
    if (network.rank == 1) {
      network.store->set("pid", std::to_string(getpid()));
      while (true) group->send(stream, data.data(), data.size(), 0);
    }
    const pid_t sender = std::stoi(network.store->get("pid", 1, network.timeout));
    const std::jthread killer([&] {
      const volatile char& early_byte = data[1 << 20];
      while (early_byte == 0) std::this_thread::yield();
      kill(sender, SIGKILL);
    });
    const auto receive_for_ever = [&] {
      while (true) group->receive(stream, data.data(), data.size(), 1);
    };
    EXPECT_THAT(error_of<PeerError>(receive_for_ever), HasSubstr("rank 1 went away"));
  });
}

TEST_P(PairFaults, APauseOfTheWaitingRankIsNotHeldAgainstItsPeer) {
  run_ranks({GetParam()}, [](Network& network) {
    network.store->set(fmt::format("pid/{}", network.rank), std::to_string(getpid()));
    meet(network, "started");
    network.timeout = kShortTimeout;
    const auto group = connect_everyone(network);
    meet(network, "connected");
    if (network.rank == 1) {
      const pid_t waiter = std::stoi(network.store->get("pid/0", 0, network.timeout));
      const std::chrono::milliseconds moment(100);
      std::this_thread::sleep_for(moment);
      kill(waiter, SIGSTOP);
      std::this_thread::sleep_for(kShortTimeout + moment);
      kill(waiter, SIGCONT);
      std::this_thread::sleep_for(moment);
    }
    EXPECT_NO_THROW(sum(*group, 10));
  });
}

INSTANTIATE_TEST_SUITE_P(HostGroup, PairFaults,
                         ::testing::ValuesIn(std::vector<std::vector<int>>{{0, 0}, {0, 1}}),
                         [](const auto& test) { return layout_name(test.param); });

TEST(HostGroup, ARankThatNeverJoinsIsNamed) {
  run_ranks({{0, 0}}, [](Network& network) {
    network.timeout = std::chrono::milliseconds(100);
    if (network.rank == 1) return;
    EXPECT_THAT([&] { connect_everyone(network); },
                ThrowsMessage<PeerError>(HasSubstr("rank 1 has not answered after 0.1 s")));
  });
}

TEST(HostGroup, BadArgumentsAreRefusedBeforeTheyAreEnqueued) {
  const Network network{.node_of_rank = {0, 0}};
  for (const std::vector<int>& members : {std::vector<int>{}, {1}, {0, 0}, {0, 2}, {-1, 0}}) {
    EXPECT_THAT([&] { connect_host_group(network, "bad", members); },
                ThrowsMessage<Error>(HasSubstr("must list distinct ranks below 2")));
  }
  const auto group = connect_host_group(network, "alone", {0});
  CallStream stream(true);
  EXPECT_THROW(group->send(stream, nullptr, 0, 1), Error);
  EXPECT_THROW(group->broadcast(stream, nullptr, 0, -1), Error);
  EXPECT_THROW(group->all_reduce(stream, nullptr, nullptr, -1, DType::f32, Reduction::sum), Error);
  for (const Shape& offsets : {Shape{}, {0, 1, 2}, {2, 1}, {-1, 1}}) {
    EXPECT_THROW(group->all_gather(stream, nullptr, nullptr, offsets, DType::f32), Error);
  }
}

}  // namespace
}  // namespace trainrun::testing
