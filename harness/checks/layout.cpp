#include "harness/checks/check.hpp"
#include "harness/checks/variant.hpp"

namespace kvgate::harness {
namespace {

// Each run changes several axes, so that few runs have every value.
std::vector<Pairs> layouts_for(const Case& c) {
  const auto roomy = c.has("capacity") ? std::to_string(longest_of(c) + 65) : "";
  return {{{"cache", "hnd"}, {"cache", "preshuffled"}, {"views", "fused"}, {"table", "strided"}},
          {{"cache", "padded"}, {"views", "gapped"}, {"table", "csr"}},
          {{"cache", "combined"}, {"views", "contiguous"}, {"capacity", roomy}},
          {{"cache", "layers"}, {"table", "interleaved"}}};
}

class Layout : public Check {
 public:
  Layout() : Check({"layout", "the same input under other strides, tables and alignment", 30}) {}

  void run(Trial& trial) const override {
    require_right_baseline(trial);
    Variant given(trial, trial.c(), Variant::Answer::same);
    given.uphold(given.execute({.edge = Edge::start, .least_aligned = true}),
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
    } catch (const Failure&) {
      // If one axis is enough, the finding names that one.
      run_variants(trial, apart, Variant::Answer::same);
      throw;
    }
  }
};

const bool added = Checks::add(std::make_unique<Layout>());

}  // namespace
}  // namespace kvgate::harness
