#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/support/process.h"

namespace trainrun::testing {

using Words = std::vector<std::string>;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

Words operator+(Words left, const Words& right);
// Sorted, since ranks write in any order.
Words sorted_lines(const std::string& text);

// The last arguments of trainrun, which run this test program as a rank, which plays a part of
// e2e/launch/main.cpp.
Words rank_program(const std::string& part);

// A command whose every rank starts a grandchild in another session, prints "pids RANK_PID GRANDCHILD_PID
// AGENT_PID" and waits. Both ignore SIGTERM and SIGINT.
Words stubborn_command();

struct RankPids {
  pid_t rank = 0;
  pid_t grandchild = 0;
  pid_t agent = 0;
};
// Waits until that many ranks of stubborn_command() are up.
std::vector<RankPids> wait_for_ranks(const Process& launcher, std::size_t count);
bool any_running(const std::vector<RankPids>& ranks);

// Writes the job.yml and the data of the tiny MLP to `folder`.
void write_training_job(const TempDir& folder);
// Whether the runs in two output folders match.
::testing::AssertionResult same_training(const std::filesystem::path& run,
                                         const std::filesystem::path& reference);

// A test with a folder in which trainrun runs.
class LaunchTest : public ::testing::Test {
 protected:
  ProcessOptions here(std::map<std::string, std::string> environment = {}) const;
  ProcessResult run(const Words& arguments, std::map<std::string, std::string> environment = {}) const;

  TempDir folder_;
};

}  // namespace trainrun::testing
