#include "harness/operators/sampling/score_rows.hpp"

#include <algorithm>
#include <cmath>

#include "harness/operators/common/far_rows.hpp"

namespace kvgate::harness {

Axis vocabulary_axis() {
  return integer_axis(AxisRole::size, "vocab", "32000", {2, Index{1} << 20}, "tokens in a row");
}

Axis row_views_axis() {
  return choice_axis(AxisRole::layout, "views", {"contiguous", "gapped", "huge"},
                     "whether rows are parts of wider ones; huge puts requests past offset 2^32");
}

void add_score_rows(Problem& problem, const Case& c, const std::string& name, Role role,
                    Shape outer) {
  Shape padded = outer;
  outer.push_back(c.integer("vocab"));
  padded.push_back(c.is_default("views")
                       ? outer.back()
                       : round_up(outer.back(), 64) + 64 * (1 + std::ssize(problem.tensors)));
  Shape strides = contiguous_strides(padded);
  const Index request_elements = strides.front();
  const bool huge = c.text("views") == "huge" && can_lie_far(outer.front());
  if (huge) strides.front() += far_distance(outer.front(), 1);
  problem.add(name, role, KVGATE_F32, outer, strides);
  if (huge) keep_rows(problem, request_elements);
  if (!c.is_default("views")) problem.features.insert("strided_rows");
}

std::vector<double> draw_logits(const std::string& pattern, const RandomStream& row, Index size) {
  std::vector<double> logits(size);
  const double deviation = pattern == "equal" ? 0 : pattern == "flat" ? 0.01 : 3;
  const RandomStream fine = row[0];
  // The normal draw has only 4,096 levels.
  for (Index i = 0; i < size; ++i) logits[i] = deviation * (row.normal(i) + fine.uniform(i) / 8);
  const Index chosen = row.below(size, -1);
  if (pattern == "ties") {
    for (double& logit : logits) logit = std::floor(logit);
  } else if (pattern == "peaked") {
    // Above 88.7, exp overflows FP32.
    for (double& logit : logits) logit += 90;
    logits[chosen] = std::ranges::max(logits) + 4;
  } else if (pattern == "masked") {
    // As under a grammar: from one token to a few dozen.
    const Index others = row.below(4, -2) * 12;
    for (Index i = 0; i < size; ++i) {
      if (i != chosen && row[1].below(size, i) >= others) logits[i] = -HUGE_VAL;
    }
  }
  return logits;
}

std::vector<double> as_probabilities(std::span<const double> logits, const RandomStream& row) {
  std::vector<double> weights;
  weights.reserve(logits.size());
  double total = 0;
  for (const double logit : logits) {
    // Near to exp, in arithmetic that is the same on every machine.
    const double power = 1.5 * logit;
    const double whole = std::floor(power);
    weights.push_back(std::isinf(logit) ? 0
                                        : std::ldexp(1 + power - whole, static_cast<int>(whole)));
    total += weights.back();
  }
  total *= 1 + 0x1p-21 * row.uniform(-3);
  for (double& weight : weights) weight /= total;
  return weights;
}

}  // namespace kvgate::harness
