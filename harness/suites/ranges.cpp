#include "harness/suites/ranges.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "harness/cases/lengths.hpp"
#include "harness/cases/operator.hpp"
#include "harness/core/hash.hpp"
#include "harness/suites/rungs.hpp"

namespace kvgate::harness {
namespace {

// Each round asks the kernel about one case for every target that has none yet.
constexpr int support_rounds = 5;
constexpr std::size_t anchors_a_round = 12;
constexpr Index least_telling_length = 16;

// What one case is to have.
struct Target {
  const Axis* axis;
  std::uint64_t seed;
  std::optional<Rung> rung = {};
  Pairs values = {};  // If it has no rung.
};

// Beyond it a request costs more than its bytes tell, and a size is no model's: a kernel that
// holds a whole row would compile for minutes.
int last_octave(const Axis& axis, const Axis::Integers& range) {
  constexpr Index most_requests = 4096;
  constexpr Index least_limit = 256;
  const auto usual = parse_integer(axis.fallback);
  Index most = axis.role == AxisRole::requests ? most_requests : range.most;
  if (usual && (axis.role == AxisRole::size || axis.role == AxisRole::heads))
    most = std::max(8 * *usual, least_limit);
  return rung_of(range, round_up(most, range.multiple)).octave;
}

class RangeWalk {
 public:
  RangeWalk(const Ranges& ranges, const Operator& op, const SuiteContext& context)
      : ranges_(ranges), op_(op), context_(context) {}

  void start_from(const Case& c) {
    for (const Axis& axis : op_.axes()) {
      const auto range = ranges_.moving ? std::nullopt : range_of(axis);
      for (const auto& part : range ? split(c.text(axis.name), ':') : std::vector<std::string>()) {
        if (const Index value = parse_integer(part).value_or(0); value > 0)
          seen_.emplace(&axis, rung_of(*range, value));
      }
    }
    if (is_plain(c)) by_cost_.emplace(cost_of(c), c);
  }

  void add_to(std::vector<SuiteEntry>& entries) {
    if (by_cost_.empty()) return;
    choose_anchors();
    auto open = targets();
    for (int round = 0; round < support_rounds && !open.empty(); ++round) {
      std::vector<Target> asked;
      std::vector<Case> cases;
      std::map<const Axis*, int> out_of_reach;  // The last octave that is worth a try.
      for (const Target& target : open) {
        const auto& [axis, seed, rung, values] = target;
        if (rung && out_of_reach.contains(axis) && rung->octave > out_of_reach[axis]) continue;
        bool too_large = false;
        if (auto c = place(target, round, too_large)) {
          asked.push_back(target), cases.push_back(std::move(*c));
        } else if (rung && too_large) {
          out_of_reach.emplace(axis, rung->octave + 1);
        }
      }
      open.clear();
      const auto supported = context_.supported(cases);
      for (std::size_t i = 0; i < cases.size(); ++i) {
        const auto name = ranges_.moving ? explored : range_prefix + asked[i].axis->name;
        if (supported[i]) entries.push_back({cases[i], name, {"guard", "values"}});
        if (!supported[i]) open.push_back(asked[i]);
      }
    }
  }

 private:
  bool is_plain(const Case& c) const {
    const auto is_usual = [&](const Axis& axis) {
      return axis.role != AxisRole::harness || axis.name == "unused" || c.is_default(axis.name);
    };
    const auto& length = c.axis(AxisRole::length);
    return std::ranges::all_of(op_.axes(), is_usual) && request_count(c) < 100 &&
           (length.empty() || longest_of(c) >= least_telling_length);
  }

  // As a share of the budget.
  double cost_of(const Case& c) const {
    const auto problem = op_.lay_out(c, {});
    return std::max(static_cast<double>(problem.live_bytes()) / ranges_.max_bytes,
                    problem.work.flops / ranges_.max_flops);
  }

  // The cheapest third. A kernel that takes only large shapes gets a budget to match.
  void choose_anchors() {
    const std::size_t count = std::max(2 * anchors_a_round, by_cost_.size() / 3);
    for (const auto& [cost, c] : by_cost_) {
      if (anchors_.size() < count) anchors_.emplace(hash_text(c.id()), c);
    }
    budget_ = std::clamp(4 * by_cost_.begin()->first, 1.0, 8.0);
  }

  std::vector<Target> targets() const {
    std::vector<Target> all;
    for (Index draw = 0; draw < ranges_.draws; ++draw) {
      for (const Axis& axis : op_.axes()) {
        const auto seed = mix(mix(hash_text(op_.name() + axis.name), draw),
                              ranges_.moving ? context_.draw + 1 : 0);
        if (axis.ends) add_ends(axis, seed, all);
        if (const auto range = range_of(axis)) add_rungs(axis, *range, seed, all);
      }
    }
    return all;
  }

  // A real parameter acts on the data, so each end meets each pattern.
  void add_ends(const Axis& axis, std::uint64_t seed, std::vector<Target>& all) const {
    for (const double end : *axis.ends) {
      for (const Axis& data : op_.axes()) {
        if (data.role != AxisRole::data || data.name != "data") continue;
        for (const auto& word : data.words) {
          all.push_back({.axis = &axis,
                         .seed = mix(seed, all.size()),
                         .values = {{axis.name, fmt::format("{}", end)}, {data.name, word}}});
        }
      }
    }
  }

  void add_rungs(const Axis& axis, const Axis::Integers& range, std::uint64_t seed,
                 std::vector<Target>& all) const {
    for (const Rung& rung : rungs_of(range, seed)) {
      if (rung.octave > last_octave(axis, range)) break;
      const bool shapes_work = axis.role != AxisRole::data && axis.role != AxisRole::option &&
                               axis.role != AxisRole::capacity;
      const bool is_sample = rung.kind == Rung::Kind::odd && rung.octave % 2 == 0;
      if (seen_.contains({&axis, rung}) || !(shapes_work || is_sample)) continue;
      all.push_back({&axis, mix(mix(seed, rung.octave), static_cast<int>(rung.kind)), rung});
    }
  }

  // Anchors lie on a ring by their hashes, so that one more of them changes few cases.
  std::optional<Case> place(const Target& target, int round, bool& too_large) const {
    const auto seed = mix(target.seed, round);
    const auto changes = changes_for(target, seed);
    auto anchor = anchors_.lower_bound(seed);
    for (std::size_t i = 0; i < std::min(anchors_a_round, anchors_.size()); ++i, ++anchor) {
      if (anchor == anchors_.end()) anchor = anchors_.begin();
      for (const Pairs& change : changes) {
        const auto c = mended(anchor->second, change);
        if (!c) break;
        // A tile's value counts twice, in the pool and in the lengths.
        if (cost_of(*c) <= budget_ * (target.axis->role == AxisRole::tile ? 4 : 1)) return c;
        too_large = true;
      }
    }
    return std::nullopt;
  }

  // The most telling first, and then cheaper ones.
  std::vector<Pairs> changes_for(const Target& target, std::uint64_t seed) const {
    if (!target.rung) return {target.values};
    const Axis& axis = *target.axis;
    const auto drawn = draw_value(*range_of(axis), *target.rung, seed);
    if (!drawn) return {};
    const Index value = *drawn;
    const Case plain(op_);
    const auto with = [&](Pairs others) {
      std::erase_if(others, [&](const auto& set) { return set.first == axis.name; });
      if (const Axis* capacity = op_.description().axis(AxisRole::capacity))
        others.emplace_back(capacity->name, capacity->fallback);
      others.emplace_back(axis.name, std::to_string(value));
      return others;
    };
    const Pairs alone{{plain.axis(AxisRole::requests), "1"}, {plain.axis(AxisRole::tokens), "1"}};
    if (plain.axis(AxisRole::length).empty()) return {with({}), with(alone)};
    switch (axis.role) {
      case AxisRole::tile:
      case AxisRole::data:
      case AxisRole::schedule:
        return {with(requests_of(plain, {2 * value + 3, value, value + 1})),
                with(requests_of(plain, {value + 1}))};
      case AxisRole::tokens:
        return {with(requests_of(plain, {value + 37}))};
      case AxisRole::requests:
        return {with({}), with(requests_of(plain, {19, 0, 2, 1, 5}))};
      default:
        return {with({}), with(alone)};
    }
  }

  // If the change alone is not valid, one more size follows it: as heads must follow KV heads.
  std::optional<Case> mended(const Case& anchor, Pairs change) const {
    if (auto c = anchor.changed(change)) return c;
    const auto [moved, value] = change.back();
    for (const Axis& axis : op_.axes()) {
      const bool is_size = axis.role == AxisRole::heads || axis.role == AxisRole::size;
      if (!is_size || !axis.integers || axis.name == moved) continue;
      for (const auto& other : {value, std::to_string(axis.integers->least)}) {
        change.emplace_back(axis.name, other);
        if (auto c = anchor.changed(change)) return c;
        change.pop_back();
      }
    }
    return std::nullopt;
  }

  const Ranges& ranges_;
  const Operator& op_;
  const SuiteContext& context_;
  std::multimap<double, Case> by_cost_;
  std::map<std::uint64_t, Case> anchors_;
  double budget_ = 1;
  std::set<std::pair<const Axis*, Rung>> seen_;
};

}  // namespace

std::vector<SuiteEntry> range_entries(const Ranges& ranges, const std::vector<SuiteEntry>& given,
                                      const SuiteContext& context) {
  std::map<std::string, std::vector<Case>> by_operator;
  for (const auto& entry : given) {
    const auto& op = entry.c.op().name();
    if (context.features.empty() || context.features.contains(op))
      by_operator[op].push_back(entry.c);
  }
  std::vector<SuiteEntry> entries;
  for (const auto& [op, cases] : by_operator) {
    RangeWalk walk(ranges, Operators::find(op), context);
    const auto supported = context.supported(cases);
    for (std::size_t i = 0; i < cases.size(); ++i) {
      if (supported[i]) walk.start_from(cases[i]);
    }
    walk.add_to(entries);
  }
  // A limit shows at every value above it, so the largest go first.
  std::ranges::reverse(entries);
  return entries;
}

}  // namespace kvgate::harness
