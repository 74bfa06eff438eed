// A wrong row of a kernel's output, against which the usual mistakes are tried.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "harness/operators/attention/inputs.hpp"
#include "harness/operators/common/verdicts.hpp"

namespace kvgate::harness {

struct Evidence {
  const AttentionInputs& inputs;
  const ref::Arithmetic& arithmetic;
  QueryRow row;
  const ref::AttentionRow& answer;
  std::vector<double> got;
  // Whether the other rows err as they would if the scale were this many times the given one.
  std::function<bool(double)> others_share_factor = {};

  ref::Attention attention() const { return inputs.attention({&row, 1}); }
  // The answer to a changed question.
  ref::AttentionRow ask(ref::Attention attention) const;

  // Whether `factor` times that answer is the kernel's but for rounding, and much nearer to it than
  // the right one is.
  bool matches(const ref::AttentionRow& other, double factor = 1) const;
};

double dot(std::span<const double> a, std::span<const double> b);
// Between a and `factor` times b.
double distance(std::span<const double> a, std::span<const double> b, double factor = 1);

// Each of these tries one family of mistakes.
std::optional<Explanation> explain_by_masks(const Evidence& evidence);
std::optional<Explanation> explain_by_weights(const Evidence& evidence);
std::optional<Explanation> explain_by_scales(const Evidence& evidence);
std::optional<Explanation> explain_by_lost_keys(const Evidence& evidence);
std::optional<Explanation> explain_by_foreign_keys(const Evidence& evidence);

}  // namespace kvgate::harness
