// What the suites that come with kvgate promise.
#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "harness/cases/datasets.hpp"
#include "harness/cases/lengths.hpp"
#include "harness/cases/operator.hpp"
#include "harness/core/hash.hpp"
#include "harness/suites/suite_file.hpp"

namespace kvgate::harness {
namespace {

using testing::IsEmpty;
using testing::IsSupersetOf;
using Words = std::set<std::string>;

Words ids_of(const Suite& suite) {
  Words ids;
  for (const auto& entry : suite.entries) ids.insert(entry.c.id());
  return ids;
}

// Ranges start from other cases on another device, or for another kernel.
Words ids_of_groups(Suite suite) {
  std::erase_if(suite.entries, [](auto& entry) { return entry.name.starts_with(range_prefix); });
  return ids_of(suite);
}

std::vector<Case> cases_of(const Suite& suite, const std::string& op) {
  std::vector<Case> cases;
  for (const auto& entry : suite.entries) {
    if (entry.c.op().name() == op) cases.push_back(entry.c);
  }
  return cases;
}

Words values_of(const std::vector<Case>& cases, const std::string& axis) {
  Words values;
  for (const auto& c : cases) values.insert(c.text(axis));
  return values;
}

bool has(const Case& c, const Pairs& level) {
  return std::ranges::all_of(level,
                             [&](const auto& set) { return c.text(set.first) == set.second; });
}

Case with(Case c, const Pairs& level) {
  for (const auto& [axis, value] : level) c = c.with(axis, value);
  return c;
}

// Looks for a valid case with both levels by another method than the suites', and with no budget.
std::string valid_case_with(const Pairs& a, const Pairs& b, const std::vector<Case>& cases) {
  for (const auto& other : cases) {
    if (!has(other, a) && !has(other, b)) continue;
    const Case c = with(with(other, a), b);
    if (c.why_invalid().empty()) return c.id();
  }
  return "";
}

// A case for each valid pair of the group's levels that none of these cases has.
std::vector<std::string> missed_pairs(const Group& group, const std::vector<Case>& cases) {
  struct Level {
    const Factor* factor;
    const Pairs* settings;
    std::vector<std::size_t> cases;
  };
  std::vector<Level> levels;
  for (const auto& factor : group.factors) {
    for (const auto& settings : factor.levels) {
      auto& level = levels.emplace_back(Level{&factor, &settings, {}});
      for (std::size_t i = 0; i < cases.size(); ++i) {
        if (has(cases[i], settings)) level.cases.push_back(i);
      }
    }
  }
  std::vector<std::string> missed;
  for (const auto& a : levels) {
    if (a.cases.empty()) missed.push_back("a level of " + a.factor->name);
    for (const auto& b : levels) {
      const auto in_b = [&](std::size_t i) { return std::ranges::binary_search(b.cases, i); };
      if (a.factor >= b.factor || std::ranges::any_of(a.cases, in_b)) continue;
      const auto id = valid_case_with(*a.settings, *b.settings, cases);
      if (!id.empty()) missed.push_back(a.factor->name + " x " + b.factor->name + ": " + id);
    }
  }
  return missed;
}

TEST(Gate, CoversEveryValidPairOfAxisValues) {
  Words operators;
  for (const auto& group : read_suite_file("gate").groups) {
    if (group.cover != 2) continue;
    EXPECT_THAT(missed_pairs(group, group.expand({})), IsEmpty()) << group.name;
    operators.insert(group.base.op().name());
  }
  EXPECT_THAT(operators, IsSupersetOf(Operators::names()));
}

TEST(Gate, VariesEveryAxisAndHasTheMatrix) {
  const auto gate = load_suite("gate");
  EXPECT_GE(gate.entries.size(), 2000U);
  for (const auto& name : Operators::names()) {
    for (const auto& axis : Operators::find(name).axes()) {
      if (Words{"seed", "placement", "gpus"}.contains(axis.name)) continue;
      EXPECT_GT(values_of(cases_of(gate, name), axis.name).size(), 1U) << name << " " << axis.name;
    }
  }
  for (const auto* op : {"paged_attention", "mla_decode", "paged_mqa_logits"}) {
    const auto cases = cases_of(gate, op);
    EXPECT_THAT(values_of(cases, "page"),
                IsSupersetOf({"1", "16", "32", "48", "64", "128", "256"}));
    EXPECT_THAT(values_of(cases, "tokens"), IsSupersetOf({"1", "2", "3", "4", "65537"}));
    EXPECT_THAT(values_of(cases, "batch"), testing::Contains("65537"));
    EXPECT_THAT(values_of(cases, "len"), IsSupersetOf({"0", "1", "azure-8192", "255:256:257"}));
    for (const auto& shape : model_shapes(op)) {
      EXPECT_TRUE(std::ranges::any_of(cases, [&](const Case& c) { return has(c, shape.axes); }))
          << shape.model;
    }
  }
  std::set<Index> groups;
  for (const auto& c : cases_of(gate, "paged_attention")) {
    groups.insert(c.integer("heads") / c.integer("kv_heads"));
  }
  EXPECT_THAT(groups, IsSupersetOf({1, 2, 4, 6, 8, 12, 16}));
}

TEST(Gate, HasLongContextsForEachOperatorAndFormat) {
  const auto gate = load_suite("gate");
  for (const auto& op : Operators::names()) {
    auto cases = cases_of(gate, op);
    if (!cases.front().has("len")) continue;
    const auto formats = [&] { return cases.front().has("kv") ? values_of(cases, "kv") : Words(); };
    const auto all = formats();
    std::erase_if(cases,
                  [](const Case& c) { return std::ranges::max(request_lengths(c)) < 131072; });
    ASSERT_FALSE(cases.empty()) << op;
    EXPECT_EQ(formats(), all) << op;
  }
}

TEST(Gate, IsASubsetOfItselfOnTheCpu) {
  const auto all = ids_of(load_suite("gate"));
  const auto some = ids_of_groups(load_suite("gate", {.device = KVGATE_CPU}));
  EXPECT_TRUE(std::ranges::includes(all, some));
  EXPECT_GT(some.size(), 500U);
  EXPECT_LT(some.size(), all.size());
}

TEST(Gate, GivesANarrowKernelItsOwnPairs) {
  const auto narrow = [](const Case& c) {
    if (c.op().name() != "mla_decode") return false;
    const auto features = c.op().lay_out(c, {}).features;
    return c.integer("page") == 64 && c.integer("heads") % 16 == 0 &&
           std::ranges::includes(Words{"fp16", "multi_token"}, features);
  };
  const auto supported = [&](const std::vector<Case>& cases) {
    std::vector<std::string> answers(cases.size());
    std::ranges::transform(cases, answers.begin(),
                           [&](const Case& c) { return narrow(c) ? "" : "no"; });
    return answers;
  };
  const auto suite = load_suite("gate", {.why_unsupported = supported});
  EXPECT_TRUE(std::ranges::includes(ids_of(suite), ids_of_groups(load_suite("gate"))));

  auto cases = cases_of(suite, "mla_decode");
  std::erase_if(cases, std::not_fn(narrow));
  EXPECT_GT(cases.size(), 500U);
  Words pairs;
  for (const auto& c : cases) pairs.insert(c.text("kv") + " " + c.text("data"));
  EXPECT_EQ(pairs.size(), 2 * values_of(cases_of(suite, "mla_decode"), "data").size());
}

TEST(StockSuites, AllExpandToValidCases) {
  EXPECT_THAT(suite_names(), IsSupersetOf({"smoke", "gate", "nightly", "board", "matrix"}));
  for (const auto& name : suite_names()) {
    const auto suite = load_suite(name);
    EXPECT_FALSE(suite.description.empty()) << name;
    EXPECT_EQ(ids_of(suite).size(), suite.entries.size()) << name;
    for (const auto& entry : suite.entries) ASSERT_EQ(entry.c.why_invalid(), "") << entry.c.id();
  }
}

// Histories of timings are keyed by case id.
TEST(StockSuites, MatrixIsTheWholeProductForAnyKernel) {
  const auto none = [](const std::vector<Case>& cases) {
    return std::vector<std::string>(cases.size(), "no");
  };
  const auto ids = ids_of(load_suite("matrix", {.why_unsupported = none}));
  EXPECT_EQ(ids, ids_of(load_suite("matrix")));
  EXPECT_GE(ids.size(), 5 * 2 * 4 * 4 + 8U);
  EXPECT_TRUE(ids.contains("mla_decode/batch=32,len=ragged-4096,page=1,kv=fp8,splits=16"));
}

TEST(StockSuites, SmokeHasEveryOperator) {
  const auto smoke = load_suite("smoke");
  for (const auto& op : Operators::names()) EXPECT_FALSE(cases_of(smoke, op).empty()) << op;
}

}  // namespace
}  // namespace kvgate::harness
