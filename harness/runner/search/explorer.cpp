#include "harness/runner/search/explorer.hpp"

#include <algorithm>
#include <array>

#include <bit>
#include "harness/checks/check.hpp"
#include "harness/checks/derive.hpp"
#include "harness/core/hash.hpp"

namespace kvgate::harness {
namespace {

constexpr int max_attempts = 100;

class Dice {
 public:
  explicit Dice(std::uint64_t key) : key_(key) {}

  Index below(Index limit) { return static_cast<Index>(mix(key_, counter_++) >> 1) % limit; }
  bool one_in(Index count) { return below(count) == 0; }
  template <class Item>
  const Item& pick(const std::vector<Item>& items) {
    return items[below(std::ssize(items))];
  }
  // From 1 to 2^bits, each octave as likely as another.
  Index spread(Index bits) { return 1 + below(Index{2} << below(bits)); }

 private:
  std::uint64_t key_;
  std::uint64_t counter_ = 0;
};

Index draw_length(Dice& dice) {
  if (dice.one_in(10)) return 0;
  if (dice.one_in(2)) return dice.spread(13);
  // Beside a multiple of a tile.
  const Index tile = Index{8} << dice.below(7);
  const Index multiple = tile * (1 + dice.below(4));
  return multiple + dice.below(3) - 1;
}

// Values that the axis does not take are left out.
void set(Case& c, const std::string& axis, const std::string& value) try {
  if (c.has(axis)) c = c.with(axis, value);
} catch (const BadInput&) {  // NOLINT(bugprone-empty-catch)
}

void vary_numbers(Case& c, Dice& dice) {
  if (!dice.one_in(4)) {
    const Index batch = dice.spread(dice.one_in(8) ? 8 : 3);
    std::vector<Index> lengths(std::min<Index>(batch, 6));
    for (auto& length : lengths) length = draw_length(dice);
    set(c, c.axis(AxisRole::requests), std::to_string(batch));
    set(c, c.axis(AxisRole::length), std::to_string(lengths.front()));
    set(c, c.axis(AxisRole::length), len_of(lengths));
  }
  for (const Axis& axis : c.op().axes()) {
    const bool is_free = axis.role != AxisRole::requests && axis.role != AxisRole::capacity &&
                         axis.role != AxisRole::harness;
    const bool is_number = axis.integers || axis.role == AxisRole::tokens;
    if (!is_free || !is_number || !dice.one_in(10)) continue;
    // Up to a few times its default.
    const auto usual = static_cast<std::uint64_t>(parse_integer(axis.fallback).value_or(128));
    const Index number = dice.spread(std::clamp<Index>(std::bit_width(usual) + 2, 6, 12));
    set(c, axis.name,
        std::to_string(round_up(number, axis.integers ? axis.integers->multiple : 1)));
  }
  if (has_capacity(c))
    set(c, c.axis(AxisRole::capacity), std::to_string(longest_of(c) + dice.spread(9)));
  c = c.with("seed", dice.below(1000));
}

bool is_small(const Case& c) {
  const auto problem = c.op().lay_out(c, {});
  return problem.live_bytes() <= Explorer::max_bytes && problem.work.flops <= Explorer::max_flops;
}

std::vector<std::string> draw_checks(const Case& c, Dice& dice) {
  std::vector<std::string> checks{"guard", "values"};
  auto others = checks_for(c, {});
  std::erase_if(others, [&](const auto& name) { return std::ranges::count(checks, name) > 0; });
  if (!others.empty()) checks.push_back(dice.pick(others));
  return checks_for(c, checks);
}

}  // namespace

Explorer::Explorer(const std::vector<Group>& groups, const std::vector<std::string>& operators,
                   Index seed)
    : seed_(seed) {
  for (const auto& op : operators) {
    std::vector<const Group*> own;
    for (const auto& group : groups) {
      if (group.base.op().name() == op) own.push_back(&group);
    }
    if (!own.empty()) groups_.push_back(std::move(own));
  }
}

std::optional<SuiteEntry> Explorer::draw(Index number) const {
  if (groups_.empty()) return std::nullopt;
  Dice dice(mix(seed_, number));
  const auto& groups = dice.pick(groups_);
  for (int attempt = 0; attempt < max_attempts; ++attempt) {
    const Group& group = *dice.pick(groups);
    Case c = group.base;
    for (const auto& factor : group.factors) {
      for (const auto& [axis, value] : dice.pick(factor.levels)) c = c.with(axis, value);
    }
    vary_numbers(c, dice);
    if (c.why_invalid().empty() && !group.excludes(c) && is_small(c)) {
      return SuiteEntry{c, explored, draw_checks(c, dice)};
    }
  }
  return std::nullopt;
}

}  // namespace kvgate::harness
