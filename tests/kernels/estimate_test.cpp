// The tuned kernels' model of their own time, and the workspace that follows from a shape.
#include <gtest/gtest.h>

#include <random>

#include "split/estimate.hpp"

namespace kvgate::kernels {
namespace {

constexpr int workers = 128;

WorkShape shape_of(int rows, std::int64_t tiles) {
  return {.rows = rows,
          .most_tiles = tiles,
          .queries = 16,
          .width = 128,
          .resident_workers = workers,
          .costs = {.tile = 1, .bus = 0.02f, .piece = 2, .split = 2, .slot = 0.005f}};
}

bool splits(const WorkShape& shape, Filling filling) {
  const Forecast times = forecast(shape, filling);
  return times.best < times.whole;
}

TEST(Estimate, SplitsOnlyWhereThatRepaysTheMerge) {
  EXPECT_FALSE(splits(shape_of(1, 2), Filling::full));
  EXPECT_TRUE(splits(shape_of(1, 100), Filling::full));
  EXPECT_FALSE(splits(shape_of(workers, 100), Filling::full));
  EXPECT_TRUE(splits(shape_of(workers, 100), Filling::lone));
}

TEST(Estimate, DealsOutALastRoundThatWouldLeaveWorkersIdle) {
  EXPECT_TRUE(splits(shape_of(workers + 1, 100), Filling::full));
  EXPECT_FALSE(splits(shape_of(2 * workers, 100), Filling::full));
}

TEST(Estimate, NoCutBeatsMemoryAndTheWorkspaceIgnoresLength) {
  for (int seed = 0; seed < 2000; ++seed) {
    std::mt19937 random(seed);
    const int rows = std::uniform_int_distribution(1, 600)(random);
    const std::int64_t tiles = 1 << std::uniform_int_distribution(0, 20)(random);
    const WorkShape shape = shape_of(rows, tiles);
    const float reading = static_cast<float>(rows * tiles) * shape.costs.bus;
    ASSERT_GE(forecast(shape, Filling::full).best, 0.999f * reading) << rows << " x " << tiles;
    ASSERT_LE(Schedule(shape, nullptr).workspace_bytes,
              Schedule(shape_of(rows, workers + 1), nullptr).workspace_bytes)
        << rows << " x " << tiles;
  }
}

}  // namespace
}  // namespace kvgate::kernels
