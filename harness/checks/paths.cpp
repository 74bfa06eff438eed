// Lets the kernel show where its paths change, and tests both sides of each change.
#include <algorithm>
#include <map>

#include "harness/checks/check.hpp"
#include "harness/checks/watcher.hpp"

namespace kvgate::harness {
namespace {

constexpr Index most_bisections_an_axis = 24;

// One axis of a case, in steps of that axis.
class AxisSearch {
 public:
  AxisSearch(Trial& trial, Watcher& watcher, const Axis& axis, const Axis::Integers& range)
      : trial_(trial), watcher_(watcher), axis_(axis), range_(range) {}

  // Each is two neighbouring values that take different paths, as "512:513".
  std::vector<std::string> changes() {
    const Index first = ceil_div(std::max<Index>(range_.least, 1), range_.multiple);
    for (Index step = 1; step * range_.multiple <= range_.most; step *= 2) {
      if (step >= first && !probe(step)) break;
    }
    // Wide gaps go first, since the larger sizes are those that suites have fewest of.
    for (Index left = most_bisections_an_axis; left > 0; --left) {
      const auto middle = next_middle();
      if (!middle) break;
      probe(*middle);
    }
    std::vector<std::string> found;
    for (const auto& [low, high] : gaps()) {
      found.push_back(fmt::format("{}:{}", low * range_.multiple, high * range_.multiple));
    }
    return found;
  }

  Index runs() const { return std::ssize(paths_); }

 private:
  // False if the case would cost too much.
  bool probe(Index step) {
    const Case& given = trial_.c();
    const Pairs change{{axis_.name, std::to_string(step * range_.multiple)}};
    const auto wanted = given.changed(change);
    tried_.insert(step);
    if (!wanted) return true;
    if (!is_affordable(*wanted, given)) return false;
    if (adapted(trial_.kernel(), given, {change}) == *wanted)
      if_supported([&] { paths_[step] = watcher_.path_of(*wanted); });
    return true;
  }

  // Neighbours among the values that ran, whose paths differ.
  std::vector<std::pair<Index, Index>> gaps() const {
    std::vector<std::pair<Index, Index>> all;
    for (auto low = paths_.begin(); low != paths_.end(); ++low) {
      const auto high = std::next(low);
      if (high != paths_.end() && high->second != low->second)
        all.emplace_back(low->first, high->first);
    }
    return all;
  }

  // Of the highest gap that can be narrowed. Thresholds are mostly just past a round number.
  std::optional<Index> next_middle() const {
    auto all = gaps();
    std::ranges::reverse(all);
    for (const auto& [low, high] : all) {
      const bool is_octave = high == 2 * low;
      for (const Index step : {is_octave ? low + 1 : low, (low + high) / 2}) {
        if (step < high && !tried_.contains(step)) return step;
      }
    }
    return std::nullopt;
  }

  Trial& trial_;
  Watcher& watcher_;
  const Axis& axis_;
  Axis::Integers range_;
  std::set<Index> tried_;
  std::map<Index, std::string> paths_;
};

class Paths : public Check {
 public:
  Paths()
      : Check({.name = "paths",
               .help = "each size bisected to where the launches change, and both sides judged",
               .rank = 190,
               .stock = false}) {}

  std::string why_not(const Case& c) const override { return why_not_varied(c); }

  void run(Trial& trial) const override {
    require_right_baseline(trial);
    Watcher watcher(trial);
    watcher.path_of(trial.c());
    std::vector<std::string> changes;
    Index runs = 0;
    for (const Axis& axis : trial.c().op().axes()) {
      const auto range = range_of(axis);
      if (!range || axis.role == AxisRole::data) continue;
      AxisSearch search(trial, watcher, axis, *range);
      for (const auto& change : search.changes()) changes.push_back(axis.name + "=" + change);
      runs += search.runs();
    }
    watcher.report();
    trial.notes().facts["variants"] = runs;
    trial.notes().facts["changes_at"] = join(changes, " ");
  }
};

class Launches : public Check {
 public:
  Launches()
      : Check({.name = "launches",
               .help = "what a run launches, and whether that fits the GPUs that it declares",
               .rank = 180,
               .stock = false}) {}

  void run(Trial& trial) const override {
    Watcher watcher(trial);
    watcher.path_of(trial.c());
    watcher.report();
  }
};

const bool paths_added =
    Checks::add(std::make_unique<Paths>()) && Checks::add(std::make_unique<Launches>());

}  // namespace
}  // namespace kvgate::harness
