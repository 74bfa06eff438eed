#include "harness/checks/derive.hpp"

#include <algorithm>

#include "harness/cases/lengths.hpp"
#include "harness/launch/compile_key.hpp"

namespace kvgate::harness {
namespace {

constexpr std::size_t most_leading = 8;
constexpr double small_flops = 4e7;
constexpr Index small_bytes = Index{4} << 20;

bool supports(Kernel& kernel, const Case& c) try {
  kernel.lay_out(c);
  return true;
} catch (const NotSupported&) {
  return false;
}

// One whose default leaves it to the lengths.
const Axis* capacity_axis_of(const Case& c) {
  const Axis* axis = c.op().description().axis(AxisRole::capacity);
  return axis != nullptr && !parse_integer(axis->fallback) ? axis : nullptr;
}

}  // namespace

Case adapted(Kernel& kernel, Case c, const std::vector<Pairs>& changes) {
  for (const auto& change : changes) {
    const auto next = c.changed(change);
    if (!next || *next == c) continue;
    const auto& declared = kernel.info().declaration;
    const bool compiles = compile_key(declared, *next) != compile_key(declared, c);
    if (!compiles && supports(kernel, *next)) c = *next;
  }
  return c;
}

std::vector<Index> leading_lengths(const Case& c) {
  auto lengths = request_lengths(c);
  lengths.resize(std::min(lengths.size(), most_leading));
  return lengths;
}

Case with_default(Kernel& kernel, const Case& c, const std::string& axis) {
  if (!c.has(axis)) return c;
  const Pairs alone{{axis, Case(c.op()).text(axis)}};
  Pairs change = alone;
  for (const Axis& other : c.op().axes()) {
    if (other.role != AxisRole::option || c.changed(change)) continue;
    change = alone;
    change.emplace_back(other.name, other.fallback);
  }
  return adapted(kernel, c, {change});
}

const Axis* parts_axis(const Case& c) {
  for (const Axis& axis : c.op().axes()) {
    if (axis.role == AxisRole::schedule && axis.integers) return &axis;
  }
  return nullptr;
}

Pairs forced_parts(const Case& c, Index parts) {
  const Axis* axis = parts_axis(c);
  return axis != nullptr ? Pairs{{axis->name, std::to_string(parts)}} : Pairs{};
}

bool has_capacity(const Case& c) {
  const Axis* axis = capacity_axis_of(c);
  return axis != nullptr && !c.is_default(axis->name);
}

Pairs capacity_of(const Case& c, Index length) {
  const Axis* axis = capacity_axis_of(c);
  return axis != nullptr ? Pairs{{axis->name, std::to_string(length)}} : Pairs{};
}

Case with_requests(Kernel& kernel, const Case& c, const std::vector<Index>& lengths) {
  const Index longest = std::ranges::max(lengths);
  Pairs listed = requests_of(c, lengths);
  if (const Axis* capacity = capacity_axis_of(c);
      has_capacity(c) && c.integer(capacity->name) < longest) {
    listed.emplace_back(capacity->name, capacity->fallback);
  }
  Pairs uniform = listed;
  uniform[1].second = std::to_string(longest);
  return adapted(kernel, c, {c.changed(listed) ? listed : uniform});
}

Case with_fixed_shapes(Kernel& kernel, const Case& c) {
  if (has_capacity(c)) return c;
  return adapted(kernel, c, {capacity_of(c, std::max<Index>(longest_of(c), 1))});
}

Case other_step(Kernel& kernel, const Case& c, const std::vector<Index>& lengths) {
  auto reseeded = c.with("seed", c.integer("seed") ^ 1);
  if (!has_capacity(c)) return reseeded;
  return adapted(kernel, reseeded, {{{c.axis(AxisRole::length), len_of(lengths)}}});
}

std::vector<Index> other_lengths(const Case& c) {
  auto lengths = leading_lengths(c);
  for (auto& length : lengths) length = length == 0 ? 1 : length / 3;
  return lengths;
}

bool is_affordable(const Case& derived, const Case& given) {
  const auto cost = derived.op().lay_out(derived, {});
  const auto usual = given.op().lay_out(given, {});
  return cost.work.flops <= std::max(small_flops, 2 * usual.work.flops) &&
         cost.live_bytes() <= std::max(small_bytes, 2 * usual.live_bytes());
}

std::string differences(const Case& derived, const Case& given) {
  std::vector<std::string> parts;
  for (const auto& axis : given.op().axes()) {
    const auto& value = derived.text(axis.name);
    if (value != given.text(axis.name)) parts.push_back(axis.name + "=" + value);
  }
  return join(parts, ",");
}

}  // namespace kvgate::harness
