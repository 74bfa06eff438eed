#include "harness/runner/search/shrink.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include <numeric>
#include "harness/checks/derive.hpp"

namespace kvgate::harness {
namespace {

// A batch of more requests is cut down before its lengths are written out.
constexpr Index most_listed = 16;

class Shrinker {
 public:
  Shrinker(Case c, const StillFails& still_fails)
      : best_(std::move(c)), still_fails_(still_fails) {}

  Case run() {
    for (std::optional<Case> before; before != best_;) {
      before = best_;
      if (!best_.axis(AxisRole::length).empty()) shrink_requests();
      shrink_heads();
      for (const auto& axis : best_.op().axes()) shrink_axis(axis);
    }
    return best_;
  }

 private:
  bool attempt(const Pairs& change) {
    Case c = best_;
    try {
      for (const auto& [axis, value] : change) {
        if (c.has(axis)) c = c.with(axis, value);
      }
    } catch (const BadInput&) {
      return false;
    }
    if (c == best_ || !tried_.insert(c.id()).second) return false;
    if (!c.why_invalid().empty() || !still_fails_(c)) return false;
    best_ = c;
    return true;
  }

  // The smallest values come first: a try that fails may cost a fault, and one that passes does
  // not.
  static void lower(Index value, const std::function<bool(Index)>& attempt_value) {
    for (Index small = 0; small < value; small = std::max<Index>(1, 2 * small)) {
      if (attempt_value(small)) value = small;
    }
    for (auto step = static_cast<Index>(std::bit_floor<std::uint64_t>(value / 2)); step > 0;
         step /= 2) {
      if (attempt_value(value - step)) value -= step;
    }
  }

  bool attempt_requests(const std::vector<Index>& lengths) {
    return attempt(requests_of(best_, lengths));
  }

  void shrink_requests() {
    auto lengths = request_lengths(best_);
    if (lengths.size() > 1) {
      auto singles = leading_lengths(best_);
      singles.push_back(longest_of(best_));
      std::ranges::sort(singles);
      if (std::ranges::none_of(singles, [&](Index length) { return attempt_requests({length}); })) {
        shrink_number(best_.axis(AxisRole::requests));
      }
      lengths = request_lengths(best_);
    }
    if (std::ssize(lengths) > most_listed) {
      lower(longest_of(best_),
            [&](Index n) { return attempt({{best_.axis(AxisRole::length), std::to_string(n)}}); });
      return;
    }
    for (Index i = std::ssize(lengths) - 1; i >= 0 && lengths.size() > 1; --i) {
      auto fewer = lengths;
      fewer.erase(fewer.begin() + i);
      if (attempt_requests(fewer)) lengths = fewer;
    }
    for (std::size_t i = 0; i < lengths.size(); ++i) {
      lower(lengths[i], [&](Index length) {
        auto shorter = lengths;
        shorter[i] = length;
        if (!attempt_requests(shorter)) return false;
        lengths = shorter;
        return true;
      });
    }
    attempt_requests(lengths);
  }

  // Every kind of head by one factor, so that groups keep their size.
  void shrink_heads() {
    Pairs heads;
    Index common = 0;
    for (const Axis& axis : best_.op().axes()) {
      if (axis.role != AxisRole::heads || !axis.integers) continue;
      heads.emplace_back(axis.name, best_.text(axis.name));
      common = std::gcd(common, best_.integer(axis.name));
    }
    if (heads.size() < 2) return;
    lower(common, [&](Index n) {
      Pairs fewer = heads;
      for (auto& [axis, count] : fewer) count = std::to_string(std::stoll(count) / common * n);
      return attempt(fewer);
    });
  }

  void shrink_number(const std::string& axis) {
    const Axis& own = *std::ranges::find(best_.op().axes(), axis, &Axis::name);
    const Index step = own.integers ? own.integers->multiple : 1;
    lower(best_.integer(axis) / step,
          [&](Index n) { return attempt({{axis, std::to_string(n * step)}}); });
  }

  void shrink_axis(const Axis& axis) {
    if (axis.role == AxisRole::length || axis.fallback.empty()) return;
    const bool is_size = parse_integer(axis.fallback).has_value();
    const bool is_number = parse_integer(best_.text(axis.name)).has_value();
    if (!is_size || !is_number || axis.name == "seed") attempt({{axis.name, axis.fallback}});
    if (axis.name != "seed" && parse_integer(best_.text(axis.name))) shrink_number(axis.name);
  }

  Case best_;
  const StillFails& still_fails_;
  std::set<std::string> tried_;
};

}  // namespace

Case shrink(const Case& c, const StillFails& still_fails) { return Shrinker(c, still_fails).run(); }

bool is_same_failure(const Finding& first, const Finding& later) {
  if (first.kind != later.kind) return false;
  if (first.cause == later.cause) return true;
  // A wrong value that had no explanation often gets one when few keys are left.
  const auto tensor = first.details.find("tensor");
  const auto later_tensor = later.details.find("tensor");
  return tensor != first.details.end() && later_tensor != later.details.end() &&
         *tensor == *later_tensor && !first.details.contains("explanation") &&
         later.details.contains("explanation");
}

}  // namespace kvgate::harness
