#include <algorithm>

#include "harness/checks/check.hpp"
#include "harness/checks/variant.hpp"

namespace kvgate::harness {
namespace {

constexpr Index warp = 32;

// Lengths at which a kernel may take another path: the case's own sizes, and the usual tiles.
std::vector<Index> boundary_lengths(const Case& c) {
  std::vector<Index> sizes;
  for (const char* axis : {"page", "tokens", "window", "k", "kv_block", "splits"}) {
    if (const auto size = c.has(axis) ? parse_integer(c.text(axis)) : std::nullopt) {
      sizes.push_back(*size);
    }
  }
  sizes.insert(sizes.end(), {64, 128, 256});
  std::vector<Index> lengths;
  for (const Index size : sizes) {
    for (const Index length : {size + 1, size, size - 1}) {
      if (std::ranges::count(lengths, length) == 0) lengths.push_back(length);
    }
  }
  return lengths;
}

// A batch of as many of the lengths as are affordable, the first ones first.
Case affordable_batch(Trial& trial, const std::vector<Index>& wanted) {
  Case c = trial.c();
  std::vector<Index> taken;
  for (const Index length : wanted) {
    taken.push_back(length);
    const auto larger = with_requests(trial.kernel(), trial.c(), taken);
    if (larger != trial.c() && is_affordable(larger, trial.c())) {
      c = larger;
    } else {
      taken.pop_back();
    }
  }
  return c;
}

// For an operator whose requests all have one length.
std::vector<Case> block_edges(Trial& trial) {
  const Case& c = trial.c();
  const auto around = [&](const char* size, Index step) {
    return std::to_string(c.integer(size) + step);
  };
  const auto with = [&](const std::vector<Pairs>& changes) {
    return adapted(trial.kernel(), c.with("batch", 1), changes);
  };
  return {with({{{"len", around("kv_block", 1)}}, {{"density", "100"}}}),
          with({{{"len", around("kv_block", -1)}}, {{"tokens", around("q_block", 1)}}}),
          with({{{"density", "0"}}})};
}

std::vector<Case> edge_cases(Trial& trial) {
  Kernel& kernel = trial.kernel();
  const Case& c = trial.c();
  std::vector<Case> cases{with_requests(kernel, c, {1})};
  if (c.has("parts")) {
    cases.push_back(adapted(kernel, c, {{{"parts", "1"}}}));
    cases.push_back(adapted(kernel, c, {{{"empty", "zero"}}, {{"empty", "unwritten"}}}));
    cases.push_back(adapted(kernel, c, {{{"parts", std::to_string(warp + 1)}, {"batch", "1"}}}));
  } else if (c.has("kv_block")) {
    std::ranges::copy(block_edges(trial), std::back_inserter(cases));
  } else {
    const auto empty = with_requests(kernel, c, std::vector<Index>(warp, 0));
    cases.push_back(is_affordable(empty, c) ? empty : with_requests(kernel, c, {0}));
    cases.push_back(affordable_batch(trial, boundary_lengths(c)));
    // As an engine pads a batch to the size of a graph.
    cases.push_back(with_requests(kernel, c, {longest_of(c), 0, 0}));
  }
  return cases;
}

class Edges : public Check {
 public:
  Edges() : Check({"edges", "the case's features on empty, padded and boundary lengths", 50}) {}

  bool applies(const Case& c) const override { return is_generated(c); }

  void run(Trial& trial) const override {
    require_right_baseline(trial);
    if (run_variants(trial, edge_cases(trial), Variant::Answer::own) == 0) {
      throw NotSupported("the kernel supports none of the case's boundary shapes");
    }
  }
};

const bool edges_added = Checks::add(std::make_unique<Edges>());

}  // namespace
}  // namespace kvgate::harness
