// The reference's answer to an attention problem, and the judgement of a kernel's.
#pragma once

#include <memory>

#include "harness/cases/operator.hpp"
#include "harness/operators/attention/inputs.hpp"

namespace kvgate::harness {

std::unique_ptr<Expectation> expect_attention(const Problem& problem, ReadInputs read,
                                              const Declaration& declaration, double max_flops);

}  // namespace kvgate::harness
