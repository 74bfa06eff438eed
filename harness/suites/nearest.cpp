#include "harness/suites/nearest.hpp"

#include <algorithm>
#include <set>
#include "harness/cases/datasets.hpp"
#include "harness/cases/operator.hpp"
#include "harness/core/hash.hpp"

namespace kvgate::harness {
namespace {

constexpr std::size_t max_anchors = 4;
constexpr int max_failed_searches = 4;
constexpr std::size_t max_search_steps = 12;
constexpr int random_guesses = 400;
constexpr std::size_t max_joint_changes = 600;

bool may_vary(const Axis& axis) {
  return axis.role != AxisRole::harness && axis.role != AxisRole::data;
}

// What a kernel is likeliest to have been written for.
std::vector<std::string> likely_values(const Axis& axis) {
  std::vector<std::string> values = axis.words;
  std::erase(values, axis.role == AxisRole::schedule ? axis.spread : "");
  values.push_back(axis.fallback);
  for (const int number : {1, 2, 4, 8, 16, 32, 64, 96, 128, 192, 256, 512, 1024, 2048}) {
    if ((axis.integers || axis.role == AxisRole::tokens) && axis.takes(std::to_string(number)))
      values.push_back(std::to_string(number));
  }
  return values;
}

std::vector<Pairs> single_changes(const Case& c) {
  std::vector<Pairs> changes;
  for (const Axis& axis : c.op().axes()) {
    for (const auto& value : may_vary(axis) ? likely_values(axis) : std::vector<std::string>())
      changes.push_back({{axis.name, value}});
  }
  return changes;
}

// For a kernel that asks for several things in one breath.
std::vector<Pairs> joint_changes(const Case& c, const std::set<std::string>& listed) {
  std::vector<Pairs> changes(1);
  for (const Axis& axis : c.op().axes()) {
    if (may_vary(axis) && axis.role > AxisRole::length)
      changes.front().emplace_back(axis.name, axis.fallback);
  }
  for (const auto& shape : model_shapes(c.op().name())) changes.push_back(shape.axes);
  const auto singles = single_changes(c);
  for (const auto& feature : c.op().description().features) {
    if (!listed.contains(feature.name) || changes.size() > max_joint_changes) continue;
    for (const auto& single : singles)
      changes.emplace_back(feature.example).push_back(single.front());
  }
  for (int guess = 0; guess < random_guesses; ++guess) {
    Pairs change = guess % 2 == 0 ? changes.front() : Pairs();
    for (int i = 0; i < 3; ++i) change.push_back(singles[mix(guess, i) % singles.size()].front());
    changes.push_back(std::move(change));
  }
  return changes;
}

Index unlisted_features(const SuiteContext& context, const Case& c) {
  const auto& listed = context.features.at(c.op().name());
  return std::ranges::count_if(features_of(c), [&](auto& name) { return !listed.contains(name); });
}

}  // namespace

void NearestSupported::remember(const Case& c) {
  if (anchors_.size() < max_anchors) anchors_.push_back(c);
}

std::optional<Case> NearestSupported::find(const Case& wanted, const Keeps& keeps) {
  for (const Case& anchor : anchors_) {
    if (auto near = approach(anchor, wanted); keeps(near)) return near;
  }
  if (failed_searches_ == max_failed_searches) return std::nullopt;
  auto found = search(wanted, keeps);
  if (!found) return ++failed_searches_, std::nullopt;
  anchors_.push_front(*found);
  const auto near = approach(*found, wanted);
  return keeps(near) ? near : found;
}

Case NearestSupported::approach(Case from, const Case& wanted) const {
  const auto step = [&](bool in_pairs) {
    Pairs apart;
    for (const Axis& axis : wanted.op().axes()) {
      if (from.text(axis.name) != wanted.text(axis.name))
        apart.emplace_back(axis.name, wanted.text(axis.name));
    }
    std::vector<Case> nearer;
    for (std::size_t i = 0; i < apart.size(); ++i) {
      for (std::size_t j = in_pairs ? i + 1 : i; j < (in_pairs ? apart.size() : i + 1); ++j) {
        if (auto c = from.changed({apart[i], apart[j]})) nearer.push_back(std::move(*c));
      }
    }
    const auto supported = context_.supported(nearer);
    const auto first = std::ranges::find(supported, true);
    if (first != supported.end()) from = nearer[first - supported.begin()];
    return first != supported.end();
  };
  while (step(false) || step(true)) continue;
  return from;
}

std::optional<Case> NearestSupported::search(const Case& start, const Keeps& keeps) const {
  std::set<std::string> refusals{context_.why_unsupported({start}).front()};
  std::vector<Case> open{start};
  Case latest = start;
  for (std::size_t step = 0; step <= max_search_steps; ++step) {
    const bool last = open.empty() || step == max_search_steps;
    if (!last) latest = open.back(), open.pop_back();
    std::vector<Case> tries;
    for (const auto& change : last ? joint_changes(start, context_.features.at(start.op().name()))
                                   : single_changes(start)) {
      for (const Case& base : last ? std::vector{start, latest} : std::vector{latest}) {
        if (auto c = base.changed(change); c && keeps(*c)) tries.push_back(std::move(*c));
      }
    }
    const auto reasons = context_.why_unsupported(tries);
    const auto lacked = unlisted_features(context_, latest);
    for (std::size_t i = 0; i < tries.size(); ++i) {
      if (reasons[i].empty()) return tries[i];
      // Neither another feature that it lacks nor another number in the same words is progress.
      auto words = reasons[i];
      std::erase_if(words, [](unsigned char c) { return std::isdigit(c) != 0; });
      const auto lacking = unlisted_features(context_, tries[i]);
      if (lacking == 0 ? refusals.insert(words).second : lacking < lacked) open.push_back(tries[i]);
    }
    if (last) break;
  }
  return std::nullopt;
}

}  // namespace kvgate::harness
