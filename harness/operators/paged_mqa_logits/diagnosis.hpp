// Finds the mistake that reproduces some wrong logits. docs/oracle.md lists those it knows.
#pragma once

#include "harness/operators/common/verdicts.hpp"
#include "harness/operators/paged_mqa_logits/inputs.hpp"

namespace kvgate::harness {

// Consecutive logits of one row.
struct LogitsRun {
  Index row;
  Index first;
  Index count;
  ref::LogitsRun answer = {};  // Empty if the run is not in the sample.
};

std::optional<Explanation> explain_logits(const LogitsInputs& inputs,
                                          const ref::Arithmetic& arithmetic, const LogitsRun& run,
                                          std::span<const double> got);

}  // namespace kvgate::harness
