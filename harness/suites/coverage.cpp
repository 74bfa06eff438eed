#include "harness/suites/coverage.hpp"

#include <algorithm>
#include <ranges>

namespace kvgate::harness {

Coverage::Coverage(std::vector<int> levels, int strength)
    : levels_(std::move(levels)),
      combinations_{{{}, 0}},
      combinations_of_factor_(levels_.size()),
      states_(1, State::open) {
  // Each combination is a smaller one and a later factor. A factor of one level adds nothing.
  for (std::size_t i = 0; i < combinations_.size(); ++i) {
    const auto smaller = combinations_[i].factors;
    if (std::ssize(smaller) == strength) break;
    for (auto added = smaller.empty() ? 0 : smaller.back() + 1; added < levels_.size(); ++added) {
      if (levels_[added] == 1) continue;
      Combination larger{smaller, states_.size()};
      larger.factors.push_back(added);
      std::size_t tuples = 1;
      for (const auto factor : larger.factors) {
        tuples *= levels_[factor];
        combinations_of_factor_[factor].push_back(combinations_.size());
      }
      states_.resize(states_.size() + tuples, State::open);
      combinations_.push_back(std::move(larger));
    }
  }
}

std::size_t Coverage::index_of(const Combination& combination, const Row& row) const {
  std::size_t index = 0;
  for (const auto factor : combination.factors) {
    if (row[factor] == unset) return none;
    index = index * levels_[factor] + row[factor];
  }
  return combination.first + index;
}

Row Coverage::tuple(std::size_t index) const {
  const auto& combination =
      *std::prev(std::ranges::upper_bound(combinations_, index, {}, &Combination::first));
  Row row(levels_.size(), unset);
  index -= combination.first;
  for (const auto factor : std::views::reverse(combination.factors)) {
    row[factor] = static_cast<int>(index % levels_[factor]);
    index /= levels_[factor];
  }
  return row;
}

bool Coverage::rules_out(const Row& tuple) const {
  return std::ranges::any_of(combinations_, [&](const Combination& combination) {
    const auto index = index_of(combination, tuple);
    return index != none && states_[index] == State::impossible;
  });
}

std::vector<int> Coverage::gains(const Row& partial, std::size_t factor) const {
  std::vector<int> gains(levels_[factor]);
  Row row = partial;
  for (const auto number : combinations_of_factor_[factor]) {
    for (row[factor] = 0; row[factor] < levels_[factor]; ++row[factor]) {
      const auto index = index_of(combinations_[number], row);
      if (index == none) break;
      int& gain = gains[row[factor]];
      if (states_[index] == State::impossible) gain = -1;
      if (states_[index] == State::open && gain >= 0) ++gain;
    }
  }
  return gains;
}

bool Coverage::cover(const Row& row) {
  bool gained = false;
  for (const auto& combination : combinations_) {
    auto& state = states_[index_of(combination, row)];
    gained |= state != State::covered;
    state = State::covered;
  }
  return gained;
}

void Coverage::reopen_covered() { std::ranges::replace(states_, State::covered, State::open); }

}  // namespace kvgate::harness
