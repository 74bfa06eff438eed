#include <gtest/gtest.h>

#include <limits>

#include "common/attention.hpp"

namespace kvgate::kernels {
namespace {

TEST(FirstKey, IsTheStartOfTheWindowOrChunk) {
  EXPECT_EQ(AttentionArgs{}.first_key(99), 0);
  EXPECT_EQ(AttentionArgs{.window = 40}.first_key(39), 0);
  EXPECT_EQ(AttentionArgs{.window = 40}.first_key(40), 1);
  EXPECT_EQ(AttentionArgs{.chunk = 40}.first_key(79), 40);
  EXPECT_EQ(AttentionArgs{.chunk = 40}.first_key(80), 80);
}

// The query tokens of a padding row have negative positions.
TEST(FirstKey, IsZeroBeforeTheFirstToken) {
  for (const int span : {0, 1, 40, std::numeric_limits<int>::max()}) {
    for (const int position : {-1, -3, -100}) {
      EXPECT_EQ(AttentionArgs{.window = span}.first_key(position), 0);
      EXPECT_EQ(AttentionArgs{.chunk = span}.first_key(position), 0);
    }
  }
}

}  // namespace
}  // namespace kvgate::kernels
