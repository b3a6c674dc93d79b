#pragma once

#include <gtest/gtest.h>

#include "kernels/accelerator.h"
#include "tests/kernels/cases/op_case.h"

namespace trainrun::testing {

// The back end under test: TRAINRUN_TEST_DEVICE, or the program's default.
const std::string& tested_backend();

// Whether the device gives the CPU's results, gives the same bits twice, and writes nothing but its outputs.
::testing::AssertionResult agrees_with_cpu(Device& device, const OpCase& each);
::testing::AssertionResult is_close(const Operand& actual, const Operand& expected, double tolerance);

}  // namespace trainrun::testing
