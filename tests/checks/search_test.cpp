// The searches of `shrink` and `explore`, with no kernel.
#include <gmock/gmock.h>

#include <set>

#include "harness/checks/derive.hpp"
#include "harness/runner/search/explorer.hpp"
#include "harness/runner/search/shrink.hpp"
#include "harness/suites/suite_file.hpp"

namespace kvgate::harness {
namespace {

const Case large = Case::parse(
    "paged_attention/batch=40,len=ragged-900,tokens=3,heads=24,kv_heads=4,page=48,kv=fp8,splits=7,"
    "window=300,cache=hnd,data=needles,seed=5");

TEST(Shrink, FindsTheThresholdOfALength) {
  for (const Index threshold : {1, 2, 63, 129, 1000}) {
    const auto small = shrink(large, [&](const Case& c) { return longest_of(c) >= threshold; });
    EXPECT_EQ(small.id(),
              fmt::format("paged_attention/len={},heads=1,kv_heads=1,dim=8,page=1", threshold));
  }
}

TEST(Shrink, KeepsWhatTheFailureNeeds) {
  const auto small = shrink(large, [](const Case& c) {
    return c.text("kv") == "fp8" && c.integer("batch") >= 3 &&
           c.integer("heads") == 6 * c.integer("kv_heads");
  });
  EXPECT_EQ(small.id(), "paged_attention/batch=3,len=0,heads=6,kv_heads=1,dim=8,page=1,kv=fp8");
}

TEST(Shrink, AsksOnlyOfValidCasesAndOnceOfEach) {
  std::set<std::string> asked;
  const auto same = shrink(large, [&](const Case& c) {
    EXPECT_EQ(c.why_invalid(), "");
    EXPECT_TRUE(asked.insert(c.id()).second) << c.id();
    return false;
  });
  EXPECT_EQ(same, large);
}

TEST(Shrink, AnotherCauseIsAnotherFailure) {
  const Finding read{"out_of_bounds_read", "page_table, past its end"};
  EXPECT_TRUE(is_same_failure(read, read));
  EXPECT_FALSE(is_same_failure(read, {"out_of_bounds_read", "lengths, past its end"}));
  EXPECT_FALSE(is_same_failure(read, {"out_of_bounds_write", read.cause}));
}

TEST(Explorer, DrawsSmallValidCasesOfEveryOperatorFromItsSeed) {
  const auto groups = read_suite_file("gate").groups;
  std::set<std::string> expected;
  for (const auto& group : groups) expected.insert(group.base.op().name());
  const Explorer explorer(groups, Operators::names(), 1);
  const Explorer again(groups, Operators::names(), 1);
  const Explorer other(groups, Operators::names(), 2);
  std::set<std::string> operators;
  std::set<std::string> ids;
  constexpr Index count = 300;
  for (Index number = 0; number < count; ++number) {
    const Case c = explorer.draw(number).value().c;
    EXPECT_EQ(Case::parse(c.id()), c);
    EXPECT_EQ(again.draw(number).value().c, c);
    EXPECT_LE(c.op().lay_out(c, {}).live_bytes(), Explorer::max_bytes);
    operators.insert(c.op().name());
    ids.insert({c.id(), other.draw(number).value().c.id()});
  }
  EXPECT_EQ(operators, expected);
  EXPECT_EQ(std::ssize(ids), 2 * count);
}

}  // namespace
}  // namespace kvgate::harness
