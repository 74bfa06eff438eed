#include "harness/checks/check.hpp"
#include "harness/checks/variant.hpp"

namespace kvgate::harness {
namespace {

// Each run changes several axes, so that few runs have every value.
std::vector<Pairs> layouts_for(const Case& c) {
  std::vector<Pairs> layouts(1);
  for (const Axis& axis : c.op().axes()) {
    if (axis.role != AxisRole::layout) continue;
    auto values = axis.words;
    std::erase(values, c.text(axis.name));
    layouts.resize(std::max(layouts.size(), values.size()));
    for (std::size_t i = 0; i < values.size(); ++i) layouts[i].emplace_back(axis.name, values[i]);
  }
  // An axis that has run out of values leaves gaps. A write past a row then lands in one, and
  // does not race with the next row's.
  for (const Axis& axis : c.op().axes()) {
    if (axis.role != AxisRole::layout || axis.spread.empty()) continue;
    for (std::size_t i = axis.words.size() - 1; i < layouts.size(); ++i)
      layouts[i].emplace_back(axis.name, axis.spread);
  }
  std::ranges::copy(capacity_of(c, longest_of(c) + 65), std::back_inserter(layouts.back()));
  return layouts;
}

// If one axis is enough for a finding of this kind, throws that finding.
void narrow_down(Trial& trial, const std::vector<Case>& singles, const std::string& kind) {
  for (const auto& c : singles) {
    try {
      run_variants(trial, {c}, Variant::Answer::same);
    } catch (const Failure& failure) {
      if (failure.finding.kind == kind) throw;
    }
  }
}

class Layout : public Check {
 public:
  Layout() : Check({"layout", "the same input under other strides, tables and alignment", 30}) {}

  void run(Trial& trial) const override {
    require_right_baseline(trial);
    Variant given(trial, trial.c(), Variant::Answer::same);
    given.require_pass(given.execute({.edge = Edge::start, .least_aligned = true}),
                       {"needs_alignment", "the result depends on alignment",
                        fmt::format("with buffers at odd multiples of the declared {} bytes",
                                    given.declaration().integer("alignment"))});

    std::vector<Case> together;
    std::vector<Case> apart;
    for (const auto& layout : layouts_for(trial.c())) {
      Case c = trial.c();
      for (const auto& change : layout) {
        c = adapted(trial.kernel(), c, {{change}});
        apart.push_back(adapted(trial.kernel(), trial.c(), {{change}}));
      }
      together.push_back(c);
    }
    try {
      run_variants(trial, together, Variant::Answer::same);
    } catch (const Failure& failure) {
      narrow_down(trial, apart, failure.finding.kind);
      throw;
    }
  }
};

const bool layout_added = Checks::add(std::make_unique<Layout>());

}  // namespace
}  // namespace kvgate::harness
