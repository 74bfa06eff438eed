#include "harness/suites/fit.hpp"

#include <algorithm>
#include "harness/cases/lengths.hpp"
#include "harness/cases/operator.hpp"
#include "harness/suites/nearest.hpp"

namespace kvgate::harness {
namespace {

constexpr std::size_t cases_a_group = 6;
// Long enough to reach past a window, a page and a tile.
constexpr Index telling_length = 256;

class OperatorFit {
 public:
  OperatorFit(const std::string& op, const SuiteContext& context)
      : context_(context), listed_(context.features.at(op)), nearest_(context) {}

  // Says whether the kernel supports one of them.
  bool note(const std::vector<Case>& cases) {
    const auto supported = context_.supported(cases);
    bool any = false;
    for (std::size_t i = 0; i < cases.size(); ++i) {
      if (!supported[i]) continue;
      if (!std::exchange(any, true)) nearest_.remember(cases[i]);
      used_.merge(features_of(cases[i]));
      const bool better = !sample_ || (longest_of(*sample_) < telling_length &&
                                       longest_of(cases[i]) > longest_of(*sample_));
      if (better && cases[i].is_default("placement") &&
          cases[i].op().lay_out(cases[i], {}).live_bytes() < (Index{1} << 24))
        sample_ = cases[i];
    }
    return any;
  }

  std::vector<Case> move(const Group& group, const std::vector<Case>& cases) {
    std::set<std::string> shared = features_of(cases.front());
    for (const Case& c : cases)
      std::erase_if(shared, [own = features_of(c)](auto& name) { return !own.contains(name); });
    if (!std::ranges::includes(listed_, shared)) return {};
    // A user's model and trace stay as they are.
    std::vector<std::string> fixed{"placement"};
    for (const auto& factor : group.factors) {
      for (const auto& setting : factor.name.starts_with("--") ? factor.levels.front() : Pairs())
        fixed.push_back(setting.first);
    }
    std::vector<Case> moved;
    for (std::size_t i = 0; i < std::min(cases.size(), cases_a_group); ++i) {
      const auto near = nearest_.find(cases[i], [&](const Case& c) {
        const auto is_same = [&](const std::string& axis) {
          return c.text(axis) == cases[i].text(axis);
        };
        return std::ranges::all_of(fixed, is_same) && group.affords(c) &&
               std::ranges::includes(features_of(c), shared);
      });
      if (near) moved.push_back(*near);
    }
    note(moved);
    return moved;
  }

  std::optional<Case> exercise(const Feature& feature, const Operator& op) {
    if (!listed_.contains(feature.name) || used_.contains(feature.name)) return std::nullopt;
    auto wanted = sample_ ? sample_->changed(feature.example) : std::nullopt;
    if (!wanted) wanted = Case(op).changed(feature.example);
    if (!wanted) return std::nullopt;
    const auto uses_it = [&](const Case& c) { return features_of(c).contains(feature.name); };
    auto found = uses_it(*wanted) && context_.supported({*wanted}).front()
                     ? wanted
                     : nearest_.find(*wanted, uses_it);
    if (found) used_.merge(features_of(*found));
    return found;
  }

 private:
  const SuiteContext& context_;
  const std::set<std::string>& listed_;
  NearestSupported nearest_;
  std::set<std::string> used_;  // The features of supported cases.
  std::optional<Case> sample_;  // A small one of those.
};

}  // namespace

std::vector<SuiteEntry> fitted_entries(const SuiteFile& file,
                                       const std::vector<std::vector<Case>>& cases,
                                       const SuiteContext& context) {
  std::vector<SuiteEntry> entries;
  if (!context.why_unsupported || std::ranges::none_of(file.groups, &Group::fitted)) return entries;
  for (const auto& [op, listed] : context.features) {
    OperatorFit fit(op, context);
    std::vector<std::size_t> barren;
    for (std::size_t i = 0; i < cases.size(); ++i) {
      const Group& group = file.groups[i];
      if (group.base.op().name() == op && !cases[i].empty() && !fit.note(cases[i]) && group.fitted)
        barren.push_back(i);
    }
    for (const auto i : barren) {
      const Group& group = file.groups[i];
      for (auto& c : fit.move(group, cases[i]))
        entries.push_back({std::move(c), group.name, group.checks});
    }
    if (!file.suite.covers_kernel) continue;
    for (const auto& feature : Operators::find(op).description().features) {
      if (auto c = fit.exercise(feature, Operators::find(op)))
        entries.push_back({std::move(*c), "feature-" + feature.name, {"guard", "values", "edges"}});
    }
  }
  return entries;
}

}  // namespace kvgate::harness
