// Finds the mistake that reproduces a wrong row of attention. docs/oracle.md lists those it knows.
#pragma once

#include "harness/operators/attention/evidence.hpp"

namespace kvgate::harness {

// `answers` are those of every row.
std::optional<Explanation> explain_out(const Evidence& evidence,
                                       std::span<const ref::AttentionRow> answers);

// Of every row, in natural units; NaN where the reference skipped the row.
struct Lses {
  std::vector<double> got;
  std::vector<double> expected;
  double unit;       // The natural logarithm of the declared base.
  double bound = 0;  // The largest.
};

std::optional<Explanation> explain_lse(const Evidence& evidence, const Lses& lses);

}  // namespace kvgate::harness
