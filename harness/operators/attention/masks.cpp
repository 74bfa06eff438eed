#include "harness/operators/attention/masks.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "harness/tensors/poison.hpp"
#include "harness/tensors/random.hpp"

namespace kvgate::harness {
namespace {

bool uses(const Case& c, const char* axis) { return c.has(axis) && !c.is_default(axis); }

// The slopes of Press et al. Square roots, unlike powers, are the same on every machine.
double alibi_slope(Index head, Index heads) {
  const auto whole = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(heads)));
  double half_step = 0x1p-4;
  for (Index n = 1; n < whole; n *= 2) half_step = std::sqrt(half_step);
  const Index half_steps = head < whole ? 2 * (head + 1) : 2 * (head - whole) + 1;
  double slope = 1;
  for (Index i = 0; i < half_steps; ++i) slope *= half_step;
  return slope;
}

// Each token sees itself and what a random earlier token, its parent, sees.
void fill_tree(const Problem& problem, Index request, Index tokens, const RandomStream& stream) {
  const Tensor& mask = problem.tensor("tree_mask");
  for (Index token = 0; token < tokens; ++token) {
    auto* row = problem.data<std::uint8_t>(mask, {request, token});
    std::fill_n(row, tokens, 0);
    const Index parent = stream.below(token + 1, token) - 1;
    if (parent >= 0) std::copy_n(problem.data<std::uint8_t>(mask, {request, parent}), token, row);
    row[token] = 1;
  }
}

}  // namespace

ref::Horizon horizon_of(const Case& c) {
  return {uses(c, "window") ? c.integer("window") : 0, uses(c, "chunk") ? c.integer("chunk") : 0};
}

ref::Horizon horizon_of(const Problem& problem) {
  return {problem.uses("window") ? problem.integer("window") : 0,
          problem.uses("chunk") ? problem.integer("chunk") : 0};
}

void lay_out_score_options(Problem& problem, const Case& c, const Queries& queries) {
  for (const char* feature : {"window", "chunk", "softcap", "sinks", "alibi"}) {
    if (uses(c, feature)) problem.features.insert(feature);
  }
  for (const char* scalar : {"window", "chunk"}) {
    if (uses(c, scalar)) problem.scalars[scalar] = c.integer(scalar);
  }
  if (uses(c, "softcap"))
    problem.scalars["softcap"] = double{static_cast<float>(c.real("softcap"))};
  if (uses(c, "sinks")) problem.add("sinks", Role::parameter, KVGATE_F32, {queries.heads});
  if (uses(c, "alibi")) problem.add("alibi_slopes", Role::parameter, KVGATE_F32, {queries.heads});
  if (uses(c, "mask")) {
    const Index tokens = queries.most_tokens();
    problem.add("tree_mask", Role::parameter, KVGATE_U8, {queries.batch(), tokens, tokens});
    problem.features.insert("tree_mask");
  }
}

void fill_masks(const Problem& problem, const Case& c, const Queries& queries) {
  if (const Tensor* slopes = problem.find("alibi_slopes")) {
    for (Index head = 0; head < queries.heads; ++head) {
      *problem.data<float>(*slopes, {head}) = static_cast<float>(alibi_slope(head, queries.heads));
    }
  }
  const Tensor* mask = problem.find("tree_mask");
  if (mask == nullptr) return;
  const bool full = c.text("mask") == "full";
  std::fill_n(problem.data<std::uint8_t>(*mask), mask->elements(),
              full || unused_of(c) != Unused::zero ? 1 : 0);
  const RandomStream stream(c.integer("seed"), "tree_mask");
  for (Index request = 0; !full && request < queries.batch(); ++request) {
    fill_tree(problem, request, queries.tokens[request], stream[request]);
  }
}

}  // namespace kvgate::harness
