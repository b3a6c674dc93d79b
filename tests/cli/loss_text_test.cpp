#include "core/base/loss_text.h"

#include <gtest/gtest.h>

namespace trainrun {
namespace {

TEST(LossText, NeverMakesASmallLossLookLikeNone) {
  EXPECT_EQ(loss_text(2.30259), "2.3026");
  EXPECT_EQ(loss_text(1.8e-7), "1.80e-07");
  EXPECT_EQ(loss_text(0), "0.0000");
}

}  // namespace
}  // namespace trainrun
