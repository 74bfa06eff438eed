#include "harness/suites/covering.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>

#include "harness/core/hash.hpp"
#include "harness/suites/repair.hpp"

namespace kvgate::harness {
namespace {

bool always(const Row&) { return true; }

// Every part of these rows that has `strength` factors.
std::set<Row> tuples_of(const std::vector<Row>& rows, int strength) {
  std::set<Row> tuples;
  for (const auto& row : rows) {
    for (unsigned chosen = 0; chosen < 1U << row.size(); ++chosen) {
      if (std::popcount(chosen) != strength) continue;
      Row tuple = row;
      for (std::size_t i = 0; i < row.size(); ++i) tuple[i] = (chosen >> i & 1) ? row[i] : unset;
      tuples.insert(tuple);
    }
  }
  return tuples;
}

// Forbids a few pairs of levels, none of them level 0.
RowTest random_conflicts(const std::vector<int>& levels, std::uint64_t seed) {
  std::vector<std::array<int, 4>> pairs;
  for (std::uint64_t i = 0; i < 4; ++i) {
    const auto draw = [&](std::uint64_t part, std::size_t limit) {
      return static_cast<int>(mix(seed, 4 * i + part) % limit);
    };
    const int a = draw(0, levels.size());
    const int b = draw(1, levels.size());
    pairs.push_back({a, 1 + draw(2, levels[a] - 1), b, 1 + draw(3, levels[b] - 1)});
  }
  return [pairs](const Row& row) {
    return std::ranges::none_of(pairs, [&](const auto& pair) {
      return row[pair[0]] == pair[1] && row[pair[2]] == pair[3];
    });
  };
}

Design random_design(std::uint64_t seed, int strength) {
  std::vector<int> levels(5);
  for (std::size_t i = 0; i < levels.size(); ++i)
    levels[i] = 2 + static_cast<int>(mix(seed, i) % 3);
  // Level 1 of the first factor needs level 1 of the last, as an FP8 query needs an FP8 cache.
  const auto valid = [free = random_conflicts(levels, mix(seed))](const Row& row) {
    return free(row) && (row[0] != 1 || row[4] == 1);
  };
  const auto affordable = [](const Row& row) { return row[1] + row[2] + row[3] <= 6; };
  return {levels, strength, 0, seed, valid, affordable};
}

std::vector<Row> only(std::vector<Row> rows, const RowTest& test) {
  std::erase_if(rows, std::not_fn(test));
  return rows;
}

std::vector<bool> answers(const std::vector<Row>& rows, const RowTest& test) {
  std::vector<bool> all(rows.size());
  std::transform(rows.begin(), rows.end(), all.begin(), test);
  return all;
}

std::vector<Row> repaired(const Design& design, const RowTest& supported) {
  auto rows = covering_array(design);
  const auto added = repair(design, rows, answers(rows, supported),
                            [&](const auto& asked) { return answers(asked, supported); });
  EXPECT_EQ(only(added, supported), added);
  rows.insert(rows.end(), added.begin(), added.end());
  return only(rows, supported);
}

TEST(CoveringArray, HasExactlyTheTuplesOfTheFullProduct) {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    const int strength = 1 + static_cast<int>(seed % 3);
    const auto design = random_design(seed, strength);
    const auto rows = covering_array(design);
    EXPECT_EQ(only(only(rows, design.valid), design.affordable), rows) << seed;
    EXPECT_EQ(tuples_of(rows, strength), tuples_of(full_product(design), strength)) << seed;
  }
}

TEST(CoveringArray, IsNearTheLeastSizeAndDependsOnlyOnItsSeed) {
  Design design{{8, 8, 4, 4, 3, 3, 2, 2, 2, 2}, 2, 0, 1, always, always};
  const auto rows = covering_array(design);
  EXPECT_GE(rows.size(), 64U);
  EXPECT_LE(rows.size(), 80U);
  EXPECT_EQ(covering_array(design), rows);
  design.seed = 2;
  EXPECT_NE(covering_array(design), rows);
}

TEST(CoveringArray, AddsDistinctRowsUpToTheLeastNumber) {
  Design design{{4, 4, 4, 4, 4}, 2, 0, 1, always, always};
  const auto few = covering_array(design);
  design.least_rows = 200;
  const auto rows = covering_array(design);
  EXPECT_EQ(std::set(rows.begin(), rows.end()).size(), 200U);
  EXPECT_TRUE(std::equal(few.begin(), few.end(), rows.begin()));
}

TEST(CoveringArray, StopsWhenTheSpaceIsUsedUp) {
  EXPECT_EQ(covering_array({{2, 2, 1}, 2, 100, 1, always, always}).size(), 4U);
  EXPECT_EQ(covering_array({{1, 1}, 2, 100, 1, always, always}).size(), 1U);
  EXPECT_EQ(covering_array({{}, 2, 0, 1, always, always}).size(), 1U);
}

TEST(Repair, CoversEveryTupleThatTheKernelSupports) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    const auto design = random_design(seed, 2);
    const auto supported = random_conflicts(design.levels, seed + 1000);
    EXPECT_EQ(tuples_of(repaired(design, supported), 2),
              tuples_of(only(full_product(design), supported), 2))
        << seed;
  }
}

TEST(Repair, FindsAKernelThatNeedsSeveralParticularLevels) {
  const Design design{{7, 5, 4, 4, 3, 3, 2}, 2, 40, 5, always, always};
  const auto supported = [](const Row& row) { return row[0] == 4 && row[1] == 2 && row[6] == 0; };
  const auto rows = repaired(design, supported);
  EXPECT_EQ(tuples_of(rows, 2), tuples_of(only(full_product(design), supported), 2));
  EXPECT_GE(std::set(rows.begin(), rows.end()).size(), 40U);
}

TEST(Repair, AddsNothingForAKernelThatSupportsAllOrNothing) {
  const auto design = random_design(1, 2);
  EXPECT_EQ(repaired(design, always), covering_array(design));
  EXPECT_TRUE(repaired(design, std::not_fn(always)).empty());
}

}  // namespace
}  // namespace kvgate::harness
