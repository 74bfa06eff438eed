// Cases along the whole range of each axis.
#include <set>

#include "harness/cases/lengths.hpp"
#include "harness/cases/operator.hpp"
#include "harness/suites/ranges.hpp"
#include "harness/suites/rungs.hpp"
#include "tests/suites/files.hpp"

namespace kvgate::harness {
namespace {

TEST(Rungs, EveryDrawnValueIsInRangeAndOfItsRung) {
  for (const Axis::Integers range : {Axis::Integers{1, 65536}, {8, 1024, 8}, {0, 100}, {2, 8}}) {
    std::set<Rung> drawn;
    for (std::uint64_t seed = 0; seed < 20; ++seed) {
      for (const Rung& rung : rungs_of(range, seed)) {
        const auto value = draw_value(range, rung, seed);
        if (!value) continue;
        ASSERT_TRUE(*value >= range.least && *value <= range.most && *value % range.multiple == 0);
        ASSERT_EQ(rung_of(range, *value), rung);
        drawn.insert(rung);
      }
    }
    const Index first = std::max(range.least, range.multiple);
    for (Index value = first; value <= std::min<Index>(range.most, 2048); value += range.multiple)
      ASSERT_TRUE(drawn.contains(rung_of(range, value))) << value;
  }
}

class RangesOfASuite : public WithFiles {
 protected:
  Suite load(const std::string& ranges, const SuiteContext& context = {}) const {
    const auto* groups = R"([{"case": "topk/batch=2,len=300,k=64"},
                             {"case": "paged_attention/len=70,heads=2,kv_heads=1,dim=64"}])";
    const auto text = fmt::format(R"({{"ranges": {}, "groups": {}}})", ranges, groups);
    return load_suite(write("suite.json", text), context);
  }

  static std::set<std::string> ids(const Suite& suite) {
    std::set<std::string> all;
    for (const auto& entry : suite.entries) all.insert(entry.c.id());
    return all;
  }
};

TEST_F(RangesOfASuite, ReachEveryOctaveWithLengthsThatCrossIt) {
  std::set<Rung> reached;
  std::set<std::string> patterns;
  for (const auto& [c, name, checks] : load("{}").entries) {
    if (name == "range-k" && longest_of(c) > c.integer("k"))
      reached.insert(rung_of({1, 65536}, c.integer("k")));
    if (name == "range-scale" && c.real("scale") < 0.01) patterns.insert(c.text("data"));
  }
  for (int octave = 2; octave <= 11; ++octave)
    EXPECT_TRUE(reached.contains({octave, Rung::Kind::odd})) << octave;
  EXPECT_THAT(patterns, testing::IsSupersetOf({"normal", "extreme", "far"}));
}

TEST_F(RangesOfASuite, KeepToWhatANarrowKernelSupportsUpToItsLimit) {
  const auto narrow = [](const Case& c) {
    return c.integer("page") % 16 == 0 && c.integer("page") <= 1024;
  };
  const auto supported = [&](const std::vector<Case>& cases) {
    std::vector<std::string> answers;
    answers.reserve(cases.size());
    for (const Case& c : cases) answers.emplace_back(narrow(c) ? "" : "no");
    return answers;
  };
  std::set<Index> pages;
  for (const auto& entry : load("{}", {.why_unsupported = supported}).entries) {
    ASSERT_TRUE(narrow(entry.c)) << entry.c.id();
    if (entry.c.op().name() == "paged_attention") pages.insert(entry.c.integer("page"));
  }
  EXPECT_TRUE(pages.contains(1024));
  EXPECT_LT(*pages.upper_bound(512), 1024);
}

TEST_F(RangesOfASuite, MoveWithTheDrawOnlyIfAskedTo) {
  EXPECT_EQ(ids(load("{}", {.draw = 1})), ids(load("{}", {.draw = 2})));
  const std::string moving = R"({"moving": true})";
  const auto first = load(moving, {.draw = 1});
  EXPECT_EQ(first.draw, 1);
  EXPECT_EQ(first.entries.back().name, explored);
  EXPECT_EQ(ids(first), ids(load(moving, {.draw = 1})));
  EXPECT_NE(ids(first), ids(load(moving, {.draw = 2})));
  EXPECT_THAT(refusal_of([&] { load(R"({"draws": 0})"); }), testing::HasSubstr("ranges.draws"));
}

}  // namespace
}  // namespace kvgate::harness
