#include "harness/suites/factors.hpp"

#include <algorithm>
#include <set>

#include "harness/cases/datasets.hpp"
#include "harness/cases/operator.hpp"

namespace kvgate::harness {
namespace {

using Settings = std::map<std::string, std::string>;

std::string canonical(const Case& base, const std::string& axis, const Field& value) {
  const auto word = value.word();
  return value.blame([&] { return base.with(axis, word).text(axis); });
}

// "$models" is every shape in the dataset, and "$models:GLOB" those of the models that match.
std::vector<Settings> dataset_levels(const Field& value, const Case& base) {
  const auto text = value.text();
  const auto colon = std::min(text.find(':'), text.size());
  if (text.substr(0, colon) != "$models") value.fail(unknown("dataset", text, {"$models"}));
  const auto pattern = colon == text.size() ? "*" : text.substr(colon + 1);
  std::vector<Settings> levels;
  std::vector<std::string> models;
  for (const auto& shape : model_shapes(base.op().name())) {
    if (models.empty() || models.back() != shape.model) models.push_back(shape.model);
    if (!matches_glob(pattern, shape.model)) continue;
    auto& level = levels.emplace_back();
    for (const auto& [axis, word] : shape.axes) level[axis] = base.with(axis, word).text(axis);
  }
  if (levels.empty()) value.fail(unknown(base.op().name() + " model", pattern, models));
  return levels;
}

std::vector<Settings> levels_of(const std::string& name, const Field& value, const Case& base) {
  if (value.is_text() && value.text().starts_with('$')) return dataset_levels(value, base);
  if (!value.is_object()) return {{{name, canonical(base, name, value)}}};
  Settings level;
  for (const auto& axis : value.keys()) level[axis] = canonical(base, axis, value.at(axis));
  return {level};
}

Factor read_factor(const std::string& name, const Field& values, const Case& base) {
  std::vector<Settings> levels;
  Settings defaults;
  for (const auto& value : values.one_or_more()) {
    for (auto& level : levels_of(name, value, base)) {
      for (const auto& setting : level) defaults[setting.first] = base.text(setting.first);
      levels.push_back(std::move(level));
    }
  }
  Factor factor{name, {}};
  std::set<Settings> seen;
  for (auto& level : levels) {
    level.insert(defaults.begin(), defaults.end());
    if (seen.insert(level).second) factor.levels.emplace_back(level.begin(), level.end());
  }
  return factor;
}

}  // namespace

void read_factors(const Field& axes, Group& group) {
  for (const auto& name : axes.keys()) {
    const auto values = axes.at(name);
    const auto replaced =
        std::erase_if(group.factors, [&](const Factor& factor) { return factor.name == name; });
    if (!values.is_null()) {
      group.factors.push_back(read_factor(name, values, group.base));
    } else if (replaced == 0) {
      values.fail("null removes an axis that came from `like`, and there is none of this name");
    }
  }
  Settings owners;
  for (const auto& factor : group.factors) {
    for (const auto& setting : factor.levels.front()) {
      const auto [owner, fresh] = owners.emplace(setting.first, factor.name);
      if (fresh) continue;
      axes.fail(fmt::format("both '{}' and '{}' set the axis '{}'", owner->second, factor.name,
                            setting.first));
    }
  }
}

std::vector<Exclusion> read_exclusions(const Field& exclude, const Case& base) {
  std::vector<Exclusion> exclusions;
  for (const auto& rule : exclude.list()) {
    auto& exclusion = exclusions.emplace_back();
    for (const auto& axis : rule.keys()) {
      for (const auto& value : rule.at(axis).one_or_more()) {
        exclusion[axis].push_back(canonical(base, axis, value));
      }
    }
  }
  return exclusions;
}

}  // namespace kvgate::harness
