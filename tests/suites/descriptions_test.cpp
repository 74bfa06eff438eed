// What each operator says of itself agrees with what it lays out.
#include <gmock/gmock.h>

#include "harness/cases/operator.hpp"
#include "harness/checks/check.hpp"
#include "harness/suites/suite.hpp"

namespace kvgate::harness {
namespace {

TEST(Descriptions, ListEveryTensorAndFeatureOfGate) {
  for (const auto& entry : load_suite("gate").entries) {
    const Description& description = entry.c.op().description();
    const Problem problem = entry.c.op().lay_out(entry.c, {});
    for (const auto& tensor : problem.tensors)
      ASSERT_NE(description.tensor(tensor.name), nullptr) << tensor.name;
    for (const auto& feature : problem.features) {
      ASSERT_THAT(description.features, testing::Contains(testing::Field(&Feature::name, feature)))
          << entry.c.id();
    }
  }
}

TEST(Descriptions, GiveAnExampleThatTurnsEachFeatureOn) {
  for (const auto& name : Operators::names()) {
    const Case usual(Operators::find(name));
    for (const auto& [feature, example] : usual.op().description().features) {
      EXPECT_THAT(features_of(usual.changed(example).value_or(usual)), testing::Contains(feature))
          << name;
    }
  }
}

TEST(Descriptions, LeaveEachCheckARecordOrAReason) {
  for (const auto& name : Operators::names()) {
    const Case usual(Operators::find(name));
    const auto all = Checks::names();
    EXPECT_EQ(checks_for(usual, all).size() + checks_not_for(usual, all).size(), all.size());
    EXPECT_THAT(checks_for(usual, {}),
                testing::IsSupersetOf({"guard", "values", "poison", "graph", "history", "ordering",
                                       "refusal", "edges", "layout"}))
        << name;
  }
}

}  // namespace
}  // namespace kvgate::harness
