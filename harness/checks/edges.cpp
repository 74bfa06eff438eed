#include <algorithm>

#include "harness/checks/check.hpp"
#include "harness/checks/variant.hpp"

namespace kvgate::harness {
namespace {

constexpr Index warp = 32;

// Lengths at which a kernel may take another path: the case's own sizes, and the usual tiles.
std::vector<Index> boundary_lengths(const Case& c) {
  std::vector<Index> sizes;
  for (const Axis& axis : c.op().axes()) {
    const bool cuts =
        axis.role == AxisRole::tile || axis.role == AxisRole::tokens || &axis == parts_axis(c);
    if (const auto size = cuts ? parse_integer(c.text(axis.name)) : std::nullopt)
      sizes.push_back(*size);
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

// Runs one request of each length. A kernel may turn a batch down as late as its run, as for an
// empty request in it, so such a batch is tried again in halves.
Index run_requests(Trial& trial, const std::vector<Index>& lengths) {
  if (lengths.empty()) return 0;
  const auto c = with_requests(trial.kernel(), trial.c(), lengths);
  const Index ran = run_variants(trial, {c}, Variant::Answer::own);
  if (ran > 0 || std::ranges::min(lengths) == std::ranges::max(lengths)) return ran;
  const auto middle = lengths.begin() + std::ssize(lengths) / 2;
  return run_requests(trial, {lengths.begin(), middle}) +
         run_requests(trial, {middle, lengths.end()});
}

// As many of the lengths as one batch can afford, the first ones first.
std::vector<Index> affordable_lengths(const Case& c, const std::vector<Index>& wanted) {
  std::vector<Index> taken;
  for (const Index length : wanted) {
    taken.push_back(length);
    Pairs change = requests_of(c, taken);
    if (has_capacity(c) && !c.changed(change))
      change.push_back(capacity_of(c, std::ranges::max(taken)).front());
    const auto larger = c.changed(change);
    if (!larger || !is_affordable(*larger, c)) taken.pop_back();
  }
  return taken;
}

Index run_edge_lengths(Trial& trial) {
  const Case& c = trial.c();
  const std::vector<Index> empty(warp, 0);
  const bool many = is_affordable(with_requests(trial.kernel(), c, empty), c);
  Index ran = run_requests(trial, many ? empty : std::vector<Index>{0});
  ran += run_requests(trial, affordable_lengths(c, boundary_lengths(c)));
  // As an engine pads a batch to the size of a graph.
  return ran + run_requests(trial, {longest_of(c), 0, 0});
}

class Edges : public Check {
 public:
  Edges() : Check({"edges", "the case's features on empty, padded and boundary lengths", 50}) {}

  std::string why_not(const Case& c) const override {
    if (auto why = why_not_varied(c); !why.empty()) return why;
    const bool has_edges = !c.axis(AxisRole::requests).empty() || !c.op().edges(c).empty();
    return has_edges ? "" : "the operator has no requests, lengths or sizes";
  }

  void run(Trial& trial) const override {
    require_right_baseline(trial);
    const Case& c = trial.c();
    std::vector<Case> cases{with_requests(trial.kernel(), c, {1})};
    for (const auto& changes : c.op().edges(c))
      cases.push_back(adapted(trial.kernel(), c, changes));
    Index ran = run_variants(trial, cases, Variant::Answer::own);
    const Axis* length = c.op().description().axis(AxisRole::length);
    if (length != nullptr && length->takes(len_of({1, 0}))) ran += run_edge_lengths(trial);
    if (ran == 0) throw NotSupported("the kernel supports none of the case's boundary shapes");
  }
};

const bool edges_added = Checks::add(std::make_unique<Edges>());

}  // namespace
}  // namespace kvgate::harness
