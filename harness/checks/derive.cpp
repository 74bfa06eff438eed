#include "harness/checks/derive.hpp"

#include <algorithm>

#include "harness/cases/lengths.hpp"
#include "harness/launch/compile_key.hpp"

namespace kvgate::harness {
namespace {

constexpr std::size_t most_leading = 8;
constexpr double small_flops = 4e7;
constexpr Index small_bytes = Index{4} << 20;

std::optional<Case> changed(Case c, const Pairs& change) try {
  for (const auto& [axis, value] : change) {
    if (c.has(axis)) c = c.with(axis, value);
  }
  return c.why_invalid().empty() ? std::optional(c) : std::nullopt;
} catch (const BadInput&) {
  return std::nullopt;
}

bool supports(Kernel& kernel, const Case& c) try {
  kernel.lay_out(c);
  return true;
} catch (const NotSupported&) {
  return false;
}

bool has_capacity(const Case& c) { return c.has("capacity") && !c.is_default("capacity"); }

}  // namespace

Case adapted(Kernel& kernel, Case c, const std::vector<Pairs>& changes) {
  for (const auto& change : changes) {
    const auto next = changed(c, change);
    if (!next || *next == c) continue;
    const auto& declared = kernel.info().declaration;
    const bool compiles = compile_key(declared, *next) != compile_key(declared, c);
    if (!compiles && supports(kernel, *next)) c = *next;
  }
  return c;
}

std::vector<Index> lengths_of(const Case& c) {
  return c.has("len") ? request_lengths(c) : std::vector<Index>(c.integer("batch"), 1);
}

Index longest_of(const Case& c) { return std::ranges::max(lengths_of(c)); }

std::vector<Index> leading_lengths(const Case& c) {
  auto lengths = lengths_of(c);
  lengths.resize(std::min(lengths.size(), most_leading));
  return lengths;
}

std::string length_list(const std::vector<Index>& lengths) {
  std::vector<std::string> parts(lengths.size());
  std::ranges::transform(lengths, parts.begin(), [](Index n) { return std::to_string(n); });
  return join(parts, ":");
}

Case with_requests(Kernel& kernel, const Case& c, const std::vector<Index>& lengths) {
  const Index longest = std::ranges::max(lengths);
  Pairs uniform{{"batch", std::to_string(lengths.size())}, {"len", std::to_string(longest)}};
  if (has_capacity(c) && c.integer("capacity") < longest) uniform.emplace_back("capacity", "exact");
  Pairs listed = uniform;
  if (std::ranges::min(lengths) < longest) listed[1].second = length_list(lengths);
  return adapted(kernel, c, {changed(c, listed) ? listed : uniform});
}

Case with_fixed_shapes(Kernel& kernel, const Case& c) {
  if (has_capacity(c)) return c;
  return adapted(kernel, c, {{{"capacity", std::to_string(std::max<Index>(longest_of(c), 1))}}});
}

Case other_step(Kernel& kernel, const Case& c, const std::vector<Index>& lengths) {
  const auto reseeded = c.with("seed", c.integer("seed") ^ 1);
  return has_capacity(c) ? adapted(kernel, reseeded, {{{"len", length_list(lengths)}}}) : reseeded;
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
