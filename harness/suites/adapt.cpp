#include "harness/suites/adapt.hpp"

#include <algorithm>

#include "harness/cases/operator.hpp"

namespace kvgate::harness {
namespace {

void drop_repeats(std::vector<Pairs>& levels) {
  std::vector<Pairs> distinct;
  for (auto& level : levels) {
    if (std::ranges::count(distinct, level) == 0) distinct.push_back(std::move(level));
  }
  levels = std::move(distinct);
}

// Adds a factor, which takes its axes away from the others. Axes that the operator lacks are left
// out.
void impose(Group& group, Factor imposed) {
  for (auto& level : imposed.levels) {
    std::erase_if(level, [&](const auto& setting) { return !group.base.has(setting.first); });
  }
  drop_repeats(imposed.levels);
  const auto taken = [&axes = imposed.levels.front()](const auto& setting) {
    return std::ranges::count(axes, setting.first, &Pairs::value_type::first) > 0;
  };
  for (auto& factor : group.factors) {
    for (auto& level : factor.levels) std::erase_if(level, taken);
    drop_repeats(factor.levels);
  }
  group.factors.push_back(std::move(imposed));
  group.may_be_empty = true;
}

}  // namespace

void adapt(std::vector<Group>& groups, const Workload& workload) {
  std::erase_if(groups, [&](const Group& group) {
    return !workload.layers.empty() &&
           std::ranges::count(workload.layers, group.base.op().name(), &Layer::op) == 0;
  });
  for (auto& group : groups) {
    Factor shapes{"--model", {}};
    for (const auto& layer : workload.layers) {
      if (layer.op == group.base.op().name()) shapes.levels.push_back(layer.axes);
    }
    if (!shapes.levels.empty()) impose(group, std::move(shapes));

    const bool longest = std::ranges::count(group.factors, "context", &Factor::name) > 0;
    if (longest && workload.context > 0) {
      impose(group, {"--model", {{{"len", std::to_string(workload.context)}}}});
    } else if (!longest && !workload.batches.empty() && group.base.has("len")) {
      impose(group, {"--trace", workload.batches});
    }
  }
}

}  // namespace kvgate::harness
