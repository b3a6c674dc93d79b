#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <thread>

#include "core/base/error.h"
#include "core/base/hash.h"
#include "kernels/bfloat16.h"
#include "tests/core/comm/ranks.h"

namespace trainrun::testing {
namespace {

using Bytes = std::vector<char>;

// Values repeat with a prime period, so that large buffers are quick to make, yet a misplaced slice shows.
constexpr std::int64_t kPeriod = 1009;

template <typename T>
void put(char* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

Bytes make_buffer(DType dtype, std::int64_t count, const std::function<int(std::int64_t)>& value_at) {
  const std::size_t width = size_of(dtype);
  Bytes bytes(count * width);
  for (std::int64_t i = 0; i < std::min(count, kPeriod); ++i) {
    char* address = &bytes[i * width];
    const int value = value_at(i);
    if (dtype == DType::f32) put(address, static_cast<float>(value));
    if (dtype == DType::bf16) put(address, to_bfloat16(static_cast<float>(value)));
    if (dtype == DType::i32) put(address, value);
    if (dtype == DType::f64) put(address, static_cast<double>(value));
    if (dtype == DType::u8) put(address, static_cast<std::uint8_t>(value));
  }
  for (std::size_t done = kPeriod * width; done < bytes.size(); done *= 2) {
    std::memcpy(&bytes[done], bytes.data(), std::min(done, bytes.size() - done));
  }
  return bytes;
}

// One random choice of arguments, the same on every member. Its values are integers that are small enough for
// every dtype to add exactly.
struct Trial {
  DType dtype;
  Reduction reduction;
  std::int64_t count;
  std::vector<std::int64_t> offsets;
  int members;
  int root;
  bool in_place;
  std::uint64_t salt;

  Trial(std::mt19937_64& random, int size, std::int64_t bytes)
      : dtype(static_cast<DType>(random() % 5)),
        reduction(static_cast<Reduction>(random() % 3)),
        count(bytes / static_cast<std::int64_t>(size_of(dtype))),
        offsets{0, count},
        members(size),
        root(static_cast<int>(random() % size)),
        in_place(random() % 2 == 0),
        salt(random()) {
    while (std::ssize(offsets) <= size) {
      const bool empty_part = random() % 4 == 0;
      offsets.push_back(empty_part ? offsets.back() : static_cast<std::int64_t>(random() % (count + 1)));
    }
    std::ranges::sort(offsets);
  }

  int value(int member, std::int64_t index) const {
    const int positive = static_cast<int>(hash_bytes("value", salt + index * members + member) % 32);
    return dtype == DType::u8 ? positive : positive - 16;
  }

  Bytes input(int member) const {
    return make_buffer(dtype, count, [&](std::int64_t index) { return value(member, index); });
  }

  Bytes reduced() const {
    return make_buffer(dtype, count, [&](std::int64_t index) {
      std::vector<int> values(members);
      for (int member = 0; member < members; ++member) values[member] = value(member, index);
      if (reduction == Reduction::sum) return std::accumulate(values.begin(), values.end(), 0);
      return reduction == Reduction::max ? std::ranges::max(values) : std::ranges::min(values);
    });
  }

  std::int64_t begin(int member) const { return offsets[member] * static_cast<std::int64_t>(size_of(dtype)); }
  Bytes part(const Bytes& whole, int member) const {
    return {whole.begin() + begin(member), whole.begin() + begin(member + 1)};
  }
};

bool same(const Bytes& a, const Bytes& b) {
  return std::string_view(a.data(), a.size()) == std::string_view(b.data(), b.size());
}

void check_all_reduce(Communicator& group, Stream& stream, const Trial& trial) {
  Bytes source = trial.input(group.rank());
  Bytes apart(source.size());
  Bytes& target = trial.in_place ? source : apart;
  group.all_reduce(stream, source.data(), target.data(), trial.count, trial.dtype, trial.reduction);
  stream.synchronize();
  EXPECT_TRUE(same(target, trial.reduced()));
  EXPECT_TRUE(trial.in_place || same(source, trial.input(group.rank())));
}

void check_reduce_scatter(Communicator& group, Stream& stream, const Trial& trial) {
  const int self = group.rank();
  Bytes whole = trial.input(self);
  Bytes apart = trial.part(whole, self);
  // The offsets are a temporary, gone before a deferred stream runs the call.
  group.reduce_scatter(stream, whole.data(), trial.in_place ? whole.data() + trial.begin(self) : apart.data(),
                       std::vector(trial.offsets), trial.dtype, trial.reduction);
  stream.synchronize();
  const Bytes expected = trial.part(trial.reduced(), self);
  Bytes expected_whole = trial.input(self);
  if (trial.in_place) std::copy(expected.begin(), expected.end(), expected_whole.begin() + trial.begin(self));
  EXPECT_TRUE(same(whole, expected_whole));
  EXPECT_TRUE(trial.in_place || same(apart, expected));
}

void check_all_gather(Communicator& group, Stream& stream, const Trial& trial) {
  const int self = group.rank();
  const Bytes apart = trial.part(trial.input(self), self);
  Bytes whole = trial.in_place ? trial.input(self) : Bytes(trial.count * size_of(trial.dtype));
  group.all_gather(stream, trial.in_place ? whole.data() + trial.begin(self) : apart.data(), whole.data(),
                   std::vector(trial.offsets), trial.dtype);
  stream.synchronize();
  for (int member = 0; member < group.size(); ++member) {
    EXPECT_TRUE(same(trial.part(whole, member), trial.part(trial.input(member), member))) << member;
  }
}

void check_broadcast(Communicator& group, Stream& stream, const Trial& trial) {
  Bytes data = trial.input(group.rank());
  group.broadcast(stream, data.data(), data.size(), trial.root);
  stream.synchronize();
  EXPECT_TRUE(same(data, trial.input(trial.root)));
}

void check_ring_of_exchanges(Communicator& group, Stream& stream, const Trial& trial) {
  const int to = (group.rank() + trial.root) % group.size();
  const int from = (group.rank() + group.size() - trial.root) % group.size();
  const Bytes sent = trial.input(group.rank());
  Bytes received(sent.size());
  group.exchange(stream, sent.data(), sent.size(), to, received.data(), received.size(), from);
  stream.synchronize();
  EXPECT_TRUE(same(received, trial.input(from)));
}

void check_everything(Communicator& group, const std::vector<std::int64_t>& sizes) {
  std::mt19937_64 random(group.size());
  for (const std::int64_t bytes : sizes) {
    const Trial trial(random, group.size(), bytes);
    SCOPED_TRACE(fmt::format("{} {}, parts {}", trial.count, name_of(trial.dtype), to_string(trial.offsets)));
    CallStream stream(random() % 2 == 0);
    check_all_reduce(group, stream, trial);
    check_reduce_scatter(group, stream, trial);
    check_all_gather(group, stream, trial);
    check_broadcast(group, stream, trial);
    check_ring_of_exchanges(group, stream, trial);
  }
}

class Layouts : public ::testing::TestWithParam<std::vector<int>> {};

TEST_P(Layouts, RandomCallsMatchMathematics) {
  std::vector<std::int64_t> sizes{0, 8, 480, 488, 8192, 8200, 4 << 20, (9 << 20) + 40};
  std::mt19937_64 random(1);
  for (int bits = 1; bits <= 21; ++bits) sizes.push_back(static_cast<std::int64_t>(random() % (1 << bits)));
  run_ranks({GetParam()}, [&](Network& network) { check_everything(*connect_everyone(network), sizes); });
}

TEST_P(Layouts, InexactSumsHaveTheSameBitsOnEveryMemberAndEveryTime) {
  run_ranks({GetParam()}, [](Network& network) {
    const auto group = connect_everyone(network);
    CallStream stream;
    std::mt19937 random(network.rank);
    for (const int count : {7, 20'001}) {
      std::vector<float> source(count);
      for (float& value : source) value = std::normal_distribution<float>()(random);
      std::vector<float> first(count);
      std::vector<float> second(count);
      group->all_reduce(stream, source.data(), first.data(), count, DType::f32, Reduction::sum);
      group->all_reduce(stream, source.data(), second.data(), count, DType::f32, Reduction::sum);
      group->broadcast(stream, second.data(), count * sizeof(float), group->size() - 1);
      EXPECT_EQ(first, second);
    }
  });
}

TEST_P(Layouts, NobodyLeavesABarrierBeforeAllHaveEnteredIt) {
  run_ranks({GetParam()}, [](Network& network) {
    const auto group = connect_everyone(network);
    CallStream stream;
    for (int latecomer = 0; latecomer < group->size(); ++latecomer) {
      const std::string key = fmt::format("entered/{}", latecomer);
      if (network.rank == latecomer) {
        network.store->set(key, "no");
        meet(network, key);
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        network.store->set(key, "yes");
      } else {
        meet(network, key);
      }
      group->barrier(stream);
      EXPECT_EQ(network.store->get(key, latecomer, network.timeout), "yes");
    }
  });
}

TEST_P(Layouts, SendsReceivesAndCollectivesRunTogetherAndMessagesKeepTheirOrder) {
  run_ranks({GetParam()}, [](Network& network) {
    const auto group = connect_everyone(network);
    const int to = (group->rank() + 1) % group->size();
    const int from = (group->rank() + group->size() - 1) % group->size();
    const std::vector<std::int64_t> sizes{1, 0, 65, 3 << 20, 7, (5 << 20) + 3, 64, 100'000};
    const auto message = [](int sender, std::int64_t size) {
      return make_buffer(DType::u8, size,
                         [&](std::int64_t i) { return static_cast<int>(i + size + sender); });
    };
    const std::jthread sender([&] {
      CallStream stream;
      for (const std::int64_t size : sizes)
        group->send(stream, message(group->rank(), size).data(), size, to);
    });
    const std::jthread receiver([&] {
      CallStream stream;
      for (const std::int64_t size : sizes) {
        Bytes received(size);
        group->receive(stream, received.data(), size, from);
        EXPECT_TRUE(same(received, message(from, size))) << size;
      }
    });
    CallStream stream;
    std::mt19937_64 random(2);
    for (int i = 0; i < 10; ++i) check_all_reduce(*group, stream, Trial(random, group->size(), 50'000));
  });
}

INSTANTIATE_TEST_SUITE_P(
    HostGroup, Layouts,
    ::testing::ValuesIn(std::vector<std::vector<int>>{
        {0}, {0, 0}, {0, 0, 0, 0, 0}, {0, 1}, {0, 1, 2, 3}, {0, 0, 1}, {2, 1, 2, 0, 1, 2}}),
    [](const auto& test) { return layout_name(test.param); });

TEST(HostGroup, SubgroupsOverlapAndListTheirMembersInAnyOrder) {
  run_ranks({{0, 0, 0, 1, 1}}, [](Network& network) {
    const std::vector<std::vector<int>> lists{{2, 0}, {4, 1}, {3, 2, 4, 0}, {1}, {4, 3}};
    std::vector<std::unique_ptr<Communicator>> groups;
    for (std::size_t i = 0; i < lists.size(); ++i) {
      if (std::ranges::count(lists[i], network.rank) == 0) continue;
      groups.push_back(connect_host_group(network, std::to_string(i), lists[i]));
      EXPECT_EQ(lists[i].at(groups.back()->rank()), network.rank);
    }
    for (const auto& group : groups) check_everything(*group, {40, 300'000});
  });
}

TEST(HostGroup, BFloat16IsRoundedOnce) {
  for (const std::vector<int>& layout : {std::vector{0, 0, 0}, {0, 1, 2}}) {
    run_ranks({layout}, [](Network& network) {
      CallStream stream;
      std::vector<BFloat16> values(10'001, to_bfloat16(network.rank == 0 ? 256 : 1));
      connect_everyone(network)->all_reduce(stream, values.data(), values.data(), std::ssize(values),
                                            DType::bf16, Reduction::sum);
      // In bf16, 256 + 1 is 256.
      for (const BFloat16 value : values) ASSERT_EQ(to_float(value), 258);
    });
  }
}

TEST(HostGroup, ASendWithinANodeDoesNotWaitForItsReceiver) {
  run_ranks({{0, 0}}, [](Network& network) {
    auto group = connect_everyone(network);
    CallStream stream;
    const Bytes message(3 << 20, 'm');
    if (network.rank == 0) {
      group->send(stream, message.data(), message.size(), 1);
      group.reset();
    }
    meet(network, "sent");
    if (network.rank == 1) {
      Bytes received(message.size());
      group->receive(stream, received.data(), received.size(), 0);
      EXPECT_TRUE(same(received, message));
    }
  });
}

}  // namespace
}  // namespace trainrun::testing
