#include "harness/suites/own_groups.hpp"

#include <algorithm>
#include "harness/cases/operator.hpp"

namespace kvgate::harness {
namespace {

constexpr double usual_max_bytes = 32e6;

std::vector<std::string> values_to_try(const Axis& axis) {
  std::vector<std::string> values{axis.fallback};
  if (axis.role == AxisRole::length) values.insert(values.end(), {"17:0:1:130", "300:64"});
  if (const auto own = parse_integer(axis.fallback); own && axis.integers) {
    const auto [least, most, step] = *axis.integers;
    for (const Index value : {least, 3 * step, *own + step, 2 * *own, round_up(129, step)})
      values.push_back(std::to_string(value));
  }
  // The `huge` check tries that order.
  std::ranges::copy_if(axis.words, std::back_inserter(values), [&](const std::string& word) {
    return axis.role != AxisRole::schedule || word != axis.spread;
  });
  return values;
}

Factor factor_of(const Axis& axis) {
  Factor factor{axis.name, {}};
  for (const auto& value : values_to_try(axis)) {
    const Pairs level{{axis.name, value}};
    if (axis.takes(value) && std::ranges::count(factor.levels, level) == 0)
      factor.levels.push_back(level);
  }
  return factor;
}

Group rebased(Group group, const Operator& op) {
  Case base(op);
  for (const Axis& axis : group.base.op().axes())
    base = base.with(axis.name, group.base.text(axis.name));
  group.base = base;
  group.may_be_empty = true;
  return group;
}

}  // namespace

void add_own_groups(std::vector<Group>& groups, const std::vector<std::string>& operators,
                    bool varied) {
  const std::vector<Group> given = groups;
  int cover = 1;
  for (const Group& group : given) cover = std::max(cover, group.cover);
  for (const auto& name : operators) {
    const Operator& op = Operators::find(name);
    const auto is_of = [](const std::string& wanted) {
      return [&](const Group& group) { return group.base.op().name() == wanted; };
    };
    if (op.description().source.empty() || std::ranges::any_of(given, is_of(name))) continue;
    if (const auto& wraps = op.description().wraps; !wraps.empty()) {
      for (const Group& group : given) {
        if (is_of(wraps)(group)) groups.push_back(rebased(group, op));
      }
      continue;
    }
    Group group{.base = Case(op), .name = name, .place = name, .cover = Group::every_case};
    if (!varied) group.checks = given.front().checks;
    groups.push_back(group);
    if (!varied) continue;
    for (const Axis& axis : op.axes()) {
      if (axis.role != AxisRole::harness) group.factors.push_back(factor_of(axis));
    }
    group.cover = cover;
    group.fitted = true;
    group.max_bytes =
        std::max(usual_max_bytes, static_cast<double>(op.lay_out(group.base, {}).live_bytes()));
    groups.push_back(std::move(group));
  }
}

}  // namespace kvgate::harness
